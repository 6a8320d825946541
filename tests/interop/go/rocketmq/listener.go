package main

import (
	"context"
	"net/url"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"halfpipe/interop/lines"
)

// listener is a push consumer.
type listener struct {
	resolver primitive.NsResolver
	consumer rocketmq.PushConsumer
	failure  consumer.ConsumeResult
	lock     sync.Mutex
	// How many more deliveries of each key are to fail.
	failures map[string]int
}

func (l *listener) start(settings url.Values) (err error) {
	options := consumerOptions(l.resolver, settings.Get("group"))
	l.failure = consumer.ConsumeRetryLater
	switch settings.Get("mode") {
	case "orderly":
		options = append(options, consumer.WithConsumerOrder(true))
		l.failure = consumer.SuspendCurrentQueueAMoment
	case "broadcast":
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if settings.Has("max_retries") {
		options = append(options, consumer.WithMaxReconsumeTimes(int32(lines.Number(settings, "max_retries"))))
	}
	if settings.Has("from_time") {
		start := time.Unix(lines.Number(settings, "from_time"), 0).UTC().Format("20060102150405")
		options = append(options, consumer.WithConsumeFromWhere(consumer.ConsumeFromTimestamp), consumer.WithConsumeTimestamp(start))
	}
	if l.consumer, err = rocketmq.NewPushConsumer(options...); err != nil {
		return err
	}
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: settings.Get("tags")}
	if settings.Has("sql") {
		selector = consumer.MessageSelector{Type: consumer.SQL92, Expression: settings.Get("sql")}
	}
	if err = l.consumer.Subscribe(settings.Get("topic"), selector, l.consume); err != nil {
		return err
	}
	return l.consumer.Start()
}

func (l *listener) failOnce(key string) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.failures[key]++
}

func (l *listener) consume(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	lines.Emit("delivery", describe(messages[0]))
	if key := messages[0].GetKeys(); l.failures[key] > 0 {
		l.failures[key]--
		return l.failure, nil
	}
	return consumer.ConsumeSuccess, nil
}

func consumerOptions(resolver primitive.NsResolver, group string) []consumer.Option {
	return []consumer.Option{
		consumer.WithNsResolver(resolver),
		consumer.WithCredentials(login),
		consumer.WithGroupName(group),
		consumer.WithConsumerModel(consumer.Clustering),
		consumer.WithInstance(newInstanceName()),
	}
}
