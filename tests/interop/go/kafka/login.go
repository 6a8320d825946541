package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

type credentials struct {
	user, secret, mechanism string
	tls                     *tls.Config
}

// login is that of the clients which are made from now on. It is empty at first.
var login credentials

func logIn(fields url.Values) error {
	login = credentials{user: fields.Get("user"), secret: fields.Get("secret"), mechanism: fields.Get("mechanism")}
	if !fields.Has("authority") {
		return nil
	}
	login.tls = &tls.Config{RootCAs: x509.NewCertPool()}
	pem, err := os.ReadFile(fields.Get("authority"))
	if err == nil && !login.tls.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("no certificate in %s", fields.Get("authority"))
	}
	return err
}

func (c credentials) franzOptions() (options []kgo.Opt) {
	if c.tls != nil {
		options = append(options, kgo.DialTLSConfig(c.tls))
	}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: c.user, Pass: c.secret}.AsMechanism(),
		"SCRAM-SHA-256": franzscram.Auth{User: c.user, Pass: c.secret}.AsSha256Mechanism(),
		"SCRAM-SHA-512": franzscram.Auth{User: c.user, Pass: c.secret}.AsSha512Mechanism(),
	}
	if c.user != "" {
		options = append(options, kgo.SASL(mechanisms[c.mechanism]))
	}
	return options
}

func (c credentials) configureSarama(config *sarama.Config) {
	config.Net.TLS.Enable, config.Net.TLS.Config = c.tls != nil, c.tls
	settings := &config.Net.SASL
	settings.Enable, settings.User, settings.Password = c.user != "", c.user, c.secret
	settings.Mechanism = sarama.SASLMechanism(c.mechanism)
	hashes := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}
	settings.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaScram{hash: hashes[c.mechanism]} }
}

// saramaScram is needed because sarama leaves SCRAM to its application.
type saramaScram struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaScram) Begin(user, secret, actsAs string) error {
	client, err := s.hash.NewClient(user, secret, actsAs)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}
