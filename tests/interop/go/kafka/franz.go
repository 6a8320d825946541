package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var forever = context.Background()

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type franzGo struct{ addresses []string }

func (f franzGo) options(settings url.Values, more ...kgo.Opt) []kgo.Opt {
	options := append(more, kgo.SeedBrokers(f.addresses...), kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)))
	options = append(options, login.franzOptions()...)
	if settings.Has("id") {
		options = append(options, kgo.TransactionalID(settings.Get("id")))
	}
	if settings.Has("codec") {
		options = append(options, kgo.ProducerBatchCompression(franzCodecs[settings.Get("codec")]))
	}
	if settings.Has("topic") {
		options = append(options, kgo.ConsumeTopics(settings.Get("topic")))
	}
	if settings.Has("group") {
		options = append(options, kgo.ConsumerGroup(settings.Get("group")))
	}
	if settings.Get("isolation") != "read_uncommitted" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	return options
}

func (f franzGo) createTopic(topic string, partitions int32) error {
	admin, err := kadm.NewOptClient(f.options(nil)...)
	if err != nil {
		return err
	}
	defer admin.Close()
	_, err = admin.CreateTopic(forever, partitions, -1, nil, topic)
	return err
}

func (f franzGo) offsetAt(topic string, partition int32, timestamp int64) (int64, error) {
	admin, err := kadm.NewOptClient(f.options(nil)...)
	if err != nil {
		return 0, err
	}
	defer admin.Close()
	listed, err := admin.ListOffsetsAfterMilli(forever, timestamp, topic)
	found, _ := listed.Lookup(topic, partition)
	if found.Timestamp < 0 { // The library has put the partition's end in the place of "none".
		found.Offset = -1
	}
	return found.Offset, errors.Join(err, found.Err)
}

type franzProducer struct{ client *kgo.Client }

func (f franzGo) openProducer(settings url.Values) (producer, error) {
	client, err := kgo.NewClient(f.options(settings)...)
	if err == nil {
		// The others ask for their id when they start, which is what fences a predecessor.
		_, _, err = client.ProducerID(forever)
	}
	return franzProducer{client}, err
}

func (p franzProducer) send(records []*record) error {
	sent := make([]*kgo.Record, len(records))
	for index, r := range records {
		sent[index] = &kgo.Record{Topic: r.topic, Key: r.key, Value: r.body, Timestamp: r.timestamp}
		for name, value := range r.headers {
			sent[index].Headers = append(sent[index].Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
	}
	err := p.client.ProduceSync(forever, sent...).FirstErr()
	for index, r := range records {
		r.partition, r.offset = sent[index].Partition, sent[index].Offset
	}
	return err
}

func (p franzProducer) begin() error { return p.client.BeginTransaction() }

func (p franzProducer) end(commit bool) error {
	return p.client.EndTransaction(forever, kgo.TransactionEndTry(commit))
}

type franzConsumer struct{ client *kgo.Client }

func (f franzGo) openConsumer(settings url.Values, report reporter) (io.Closer, error) {
	var callbacks []kgo.Opt
	if settings.Has("group") {
		callbacks = []kgo.Opt{
			kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
				report.partitions("assigned", changed)
			}),
			kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
				report.partitions("revoked", changed)
			}),
			kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, changed map[string][]int32) {
				// This takes the place of the library's own callback, which commits.
				if err := client.CommitUncommittedOffsets(ctx); err != nil {
					report.failure(err)
				}
				report.partitions("revoked", changed)
			}),
		}
	}
	client, err := kgo.NewClient(f.options(settings, callbacks...)...)
	if err != nil {
		return nil, err
	}
	consumer := franzConsumer{client}
	go consumer.read(report)
	return consumer, nil
}

func (c franzConsumer) read(report reporter) {
	for {
		fetches := c.client.PollFetches(forever)
		if fetches.IsClientClosed() {
			return
		}
		fetches.EachError(func(_ string, _ int32, err error) { report.failure(err) })
		fetches.EachRecord(func(r *kgo.Record) {
			headers := map[string]string{}
			for _, header := range r.Headers {
				headers[header.Key] = string(header.Value)
			}
			report.delivery(record{r.Topic, r.Key, r.Value, headers, r.Timestamp, r.Partition, r.Offset})
		})
	}
}

func (c franzConsumer) Close() error {
	c.client.Close()
	return nil
}

type franzRelay struct {
	session *kgo.GroupTransactSession
	target  string
}

func (f franzGo) openRelay(settings url.Values) (relay, error) {
	session, err := kgo.NewGroupTransactSession(f.options(settings)...)
	return franzRelay{session, settings.Get("target")}, err
}

func (r franzRelay) relay(count int) error {
	if err := r.session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	for len(copies) < count {
		fetches := r.session.PollFetches(forever)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, read := range fetches.Records() {
			copies = append(copies, &kgo.Record{Topic: r.target, Key: read.Key, Value: bytes.ToUpper(read.Value)})
		}
	}
	return r.session.ProduceSync(forever, copies...).FirstErr()
}

func (r franzRelay) end(commit bool) error {
	committed, err := r.session.End(forever, kgo.TransactionEndTry(commit))
	if err == nil && commit && !committed {
		return errors.New("the session aborted instead")
	}
	return err
}

func (r franzRelay) Close() error {
	r.session.Close()
	return nil
}
