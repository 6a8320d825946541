package main

import (
	"context"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"halfpipe/interop/lines"
)

// listener is a push consumer.
type listener struct {
	resolver   primitive.NsResolver
	consumer   rocketmq.PushConsumer
	keysToFail sync.Map
}

func (l *listener) start(topic, group, tags string) (err error) {
	if l.consumer, err = rocketmq.NewPushConsumer(consumerOptions(l.resolver, group)...); err != nil {
		return err
	}
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: tags}
	if err = l.consumer.Subscribe(topic, selector, l.consume); err != nil {
		return err
	}
	return l.consumer.Start()
}

func (l *listener) consume(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	lines.Emit("delivery", describe(messages[0]))
	if _, fail := l.keysToFail.LoadAndDelete(messages[0].GetKeys()); fail {
		return consumer.ConsumeRetryLater, nil
	}
	return consumer.ConsumeSuccess, nil
}

func consumerOptions(resolver primitive.NsResolver, group string) []consumer.Option {
	return []consumer.Option{
		consumer.WithNsResolver(resolver),
		consumer.WithGroupName(group),
		consumer.WithConsumerModel(consumer.Clustering),
		consumer.WithInstance(newInstanceName()),
	}
}
