package main

import (
	"bytes"
	"errors"
	"io"
	"log"
	"net/url"
	"time"

	"github.com/IBM/sarama"
)

func init() { sarama.Logger = log.Default() }

type ibmSarama struct{ addresses []string }

func saramaConfig(settings url.Values) *sarama.Config {
	config := sarama.NewConfig()
	login.configureSarama(config)
	// The library demands these of a producer that is idempotent and waits for its outcomes.
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1

	config.Producer.Transaction.ID = settings.Get("id")
	if settings.Has("codec") {
		if err := config.Producer.Compression.UnmarshalText([]byte(settings.Get("codec"))); err != nil {
			log.Fatal(err)
		}
	}
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if settings.Get("isolation") != "read_uncommitted" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	return config
}

func (s ibmSarama) createTopic(topic string, partitions int32) error {
	admin, err := sarama.NewClusterAdmin(s.addresses, saramaConfig(nil))
	if err != nil {
		return err
	}
	defer admin.Close()
	return admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1}, false)
}

func (s ibmSarama) offsetAt(topic string, partition int32, timestamp int64) (int64, error) {
	client, err := sarama.NewClient(s.addresses, saramaConfig(nil))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return client.GetOffset(topic, partition, timestamp)
}

type saramaProducer struct{ sarama.SyncProducer }

func (s ibmSarama) openProducer(settings url.Values) (producer, error) {
	producer, err := sarama.NewSyncProducer(s.addresses, saramaConfig(settings))
	return saramaProducer{producer}, err
}

func (p saramaProducer) send(records []*record) error {
	sent := make([]*sarama.ProducerMessage, len(records))
	for index, r := range records {
		key, body := sarama.ByteEncoder(r.key), sarama.ByteEncoder(r.body)
		sent[index] = &sarama.ProducerMessage{Topic: r.topic, Key: key, Value: body, Timestamp: r.timestamp}
		for name, value := range r.headers {
			sent[index].Headers = append(sent[index].Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
	}
	err := p.SendMessages(sent)
	if failures := (sarama.ProducerErrors{}); errors.As(err, &failures) {
		return failures[0] // The list's own text gives only their number.
	}
	for index, r := range records {
		r.partition, r.offset = sent[index].Partition, sent[index].Offset
	}
	return err
}

func (p saramaProducer) begin() error { return p.BeginTxn() }

func (p saramaProducer) end(commit bool) error {
	if commit {
		return p.CommitTxn()
	}
	return p.AbortTxn()
}

func (s ibmSarama) openConsumer(settings url.Values, report reporter) (io.Closer, error) {
	deliver := func(m *sarama.ConsumerMessage) {
		headers := map[string]string{}
		for _, header := range m.Headers {
			headers[string(header.Key)] = string(header.Value)
		}
		report.delivery(record{m.Topic, m.Key, m.Value, headers, m.Timestamp, m.Partition, m.Offset})
	}
	if settings.Has("group") {
		return s.join(settings, saramaConfig(settings), saramaMember{deliver, report.partitions}, report.failure)
	}
	config := saramaConfig(settings)
	config.Consumer.Return.Errors = true
	consumer, err := sarama.NewConsumer(s.addresses, config)
	if err != nil {
		return nil, err
	}
	partitions, err := consumer.Partitions(settings.Get("topic"))
	for _, partition := range partitions {
		reader, err := consumer.ConsumePartition(settings.Get("topic"), partition, sarama.OffsetOldest)
		if err != nil {
			return nil, err
		}
		go func() {
			for message := range reader.Messages() {
				deliver(message)
			}
		}()
		go func() {
			for err := range reader.Errors() {
				report.failure(err)
			}
		}()
	}
	return consumer, err
}

func (s ibmSarama) join(settings url.Values, config *sarama.Config, member saramaMember, fail func(error)) (sarama.ConsumerGroup, error) {
	group, err := sarama.NewConsumerGroup(s.addresses, settings.Get("group"), config)
	if err != nil {
		return nil, err
	}
	go func() {
		// Each call lasts for one generation of the group.
		for err := error(nil); !errors.Is(err, sarama.ErrClosedConsumerGroup); {
			if err = group.Consume(forever, []string{settings.Get("topic")}, member); err != nil && !errors.Is(err, sarama.ErrClosedConsumerGroup) {
				fail(err)
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
	return group, nil
}

type saramaMember struct {
	deliver func(*sarama.ConsumerMessage)
	changed func(event string, partitions map[string][]int32)
}

func (m saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	m.changed("assigned", session.Claims())
	return nil
}

func (m saramaMember) Cleanup(session sarama.ConsumerGroupSession) error {
	m.changed("revoked", session.Claims())
	return nil
}

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		m.deliver(message)
	}
	return nil
}

type saramaRelay struct {
	saramaProducer
	consumer sarama.ConsumerGroup
	input    chan *sarama.ConsumerMessage
	settings url.Values
}

func (s ibmSarama) openRelay(settings url.Values) (relay, error) {
	config := saramaConfig(settings)
	config.Consumer.Offsets.AutoCommit.Enable = false
	producer, err := sarama.NewSyncProducer(s.addresses, config)
	if err != nil {
		return nil, err
	}
	input := make(chan *sarama.ConsumerMessage)
	member := saramaMember{func(m *sarama.ConsumerMessage) { input <- m }, func(string, map[string][]int32) {}}
	consumer, err := s.join(settings, config, member, func(err error) { log.Print(err) })
	return saramaRelay{saramaProducer{producer}, consumer, input, settings}, err
}

func (r saramaRelay) relay(count int) error {
	err := r.begin()
	for ; count > 0 && err == nil; count-- {
		read := <-r.input
		err = r.send([]*record{{topic: r.settings.Get("target"), key: read.Key, body: bytes.ToUpper(read.Value)}})
		if err == nil {
			err = r.AddMessageToTxn(read, r.settings.Get("group"), nil)
		}
	}
	return err
}

func (r saramaRelay) Close() error { return errors.Join(r.consumer.Close(), r.saramaProducer.Close()) }
