package main

import (
	"context"
	"net/url"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"halfpipe/interop/lines"
)

// reader is a pull consumer that is assigned all of a topic's queues.
type reader struct {
	resolver primitive.NsResolver
	consumer rocketmq.PullConsumer
	topic    string
	polled   []*consumer.ConsumeRequest
}

func (r *reader) open(fields url.Values) (err error) {
	r.topic, r.polled = fields.Get("topic"), nil
	if r.consumer, err = rocketmq.NewPullConsumer(consumerOptions(r.resolver, fields.Get("group"))...); err != nil {
		return err
	}
	// The client fetches routes only for a topic that it has been assigned.
	if err = r.consumer.Assign(r.topic, nil); err != nil {
		return err
	}
	if err = r.consumer.Start(); err != nil {
		return err
	}
	queues, err := r.consumer.GetTopicRouteInfo(r.topic)
	if err != nil {
		return err
	}
	// A seek takes effect at the next pull, so it comes before the first.
	if fields.Has("seek") {
		for _, queue := range queues {
			r.consumer.SeekOffset(queue, lines.Number(fields, "seek"))
		}
	}
	return r.consumer.Assign(r.topic, queues)
}

func (r *reader) poll() error {
	request, err := r.consumer.Poll(context.Background(), 100*time.Millisecond)
	if consumer.IsNoNewMsgError(err) {
		return nil
	} else if err != nil {
		return err
	}
	for _, message := range request.GetMsgList() {
		lines.Emit("delivery", describe(message))
	}
	r.polled = append(r.polled, request)
	return nil
}

func (r *reader) commit() error {
	for _, request := range r.polled {
		r.consumer.ACK(context.Background(), request, consumer.ConsumeSuccess)
	}
	r.polled = nil
	return r.consumer.PersistOffset(context.Background(), r.topic)
}
