package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"halfpipe/interop/lines"
)

const (
	sendTimeout      = 30 * time.Second // Generous, since a busy machine must not fail a scenario.
	raisedLimitBytes = 8 << 20
)

// sender has two producers, because this client's transactional one cannot send plain messages.
type sender struct {
	resolver      primitive.NsResolver
	serve         func() string
	plain         rocketmq.Producer
	transactional rocketmq.TransactionProducer
	batch         []*primitive.Message
	checkAnswers  sync.Map
}

func (s *sender) start(group string, raiseLimits bool) (err error) {
	if s.plain, err = rocketmq.NewProducer(s.options(group+"-plain", raiseLimits)...); err != nil {
		return err
	}
	if s.transactional, err = rocketmq.NewTransactionProducer(s, s.options(group, raiseLimits)...); err != nil {
		return err
	}
	return errors.Join(s.plain.Start(), s.transactional.Start())
}

func (s *sender) options(group string, raiseLimits bool) []producer.Option {
	options := []producer.Option{
		producer.WithNsResolver(s.resolver),
		producer.WithCredentials(login),
		producer.WithGroupName(group),
		producer.WithInstanceName(newInstanceName()),
		producer.WithSendMsgTimeout(sendTimeout),
	}
	if raiseLimits {
		options = append(options, producer.WithCompressMsgBodyOverHowmuch(raisedLimitBytes))
	}
	return options
}

func (s *sender) send(messages ...*primitive.Message) (url.Values, error) {
	return acknowledged(s.plain.SendSync(context.Background(), messages...))
}

func (s *sender) sendOneWay(message *primitive.Message) error {
	return s.plain.SendOneWay(context.Background(), message)
}

func (s *sender) sendAsync(message *primitive.Message) (url.Values, error) {
	var result *primitive.SendResult
	outcome := make(chan error, 1)
	callback := func(_ context.Context, sent *primitive.SendResult, err error) {
		result = sent
		outcome <- err
	}
	err := s.plain.SendAsync(context.Background(), callback, message)
	if err == nil {
		err = <-outcome
	}
	return acknowledged(result, err)
}

func (s *sender) sendBatch() (url.Values, error) {
	messages := s.batch
	s.batch = nil
	return s.send(messages...)
}

func (s *sender) sendInTransaction(message *primitive.Message) (url.Values, error) {
	result, err := s.transactional.SendMessageInTransaction(context.Background(), message)
	if err != nil {
		return nil, err
	}
	return acknowledged(result.SendResult, nil)
}

// ExecuteLocalTransaction lasts until the scenario ends it, and other commands run inside it meanwhile.
func (s *sender) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	lines.Emit("done", url.Values{"id": {message.TransactionId}})
	return toState(s.serve())
}

func (s *sender) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	lines.Emit("check", describe(message))
	answer, _ := s.checkAnswers.LoadOrStore(message.GetKeys(), "unknown")
	return toState(answer.(string))
}

func toState(answer string) primitive.LocalTransactionState {
	switch answer {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	default:
		return primitive.UnkonwnState
	}
}

func acknowledged(result *primitive.SendResult, err error) (url.Values, error) {
	if err != nil {
		return nil, err
	}
	if result.Status != primitive.SendOK {
		return nil, errors.New(result.String())
	}
	return url.Values{
		"id":     {result.MsgID},
		"queue":  {fmt.Sprint(result.MessageQueue.QueueId)},
		"offset": {fmt.Sprint(result.QueueOffset)},
	}, nil
}
