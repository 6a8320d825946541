package main

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"halfpipe/interop/lines"
)

// record is a record as neither library has it.
type record struct {
	topic     string
	key, body []byte
	headers   map[string]string
	timestamp time.Time
	partition int32
	offset    int64
}

func toRecord(fields url.Values) *record {
	r := &record{
		topic:   fields.Get("topic"),
		key:     []byte(fields.Get("key")),
		body:    []byte(fields.Get("body")),
		headers: lines.Properties(fields),
	}
	if fields.Has("timestamp") {
		r.timestamp = time.UnixMilli(lines.Number(fields, "timestamp"))
	}
	return r
}

func places(records []*record) url.Values {
	var partitions []int32
	var offsets []int64
	for _, r := range records {
		partitions, offsets = append(partitions, r.partition), append(offsets, r.offset)
	}
	return url.Values{"partitions": {joined(partitions)}, "offsets": {joined(offsets)}}
}

func joined[T int32 | int64](numbers []T) string {
	texts := make([]string, len(numbers))
	for index, number := range numbers {
		texts[index] = fmt.Sprint(number)
	}
	return strings.Join(texts, ",")
}

// reporter tells the scenario what happens to the consumer of that name.
type reporter struct{ name string }

func (r reporter) delivery(record record) {
	fields := url.Values{
		"topic":     {record.topic},
		"key":       {string(record.key)},
		"body":      {string(record.body)},
		"partition": {fmt.Sprint(record.partition)},
		"offset":    {fmt.Sprint(record.offset)},
		"timestamp": {fmt.Sprint(record.timestamp.UnixMilli())},
	}
	for name, value := range record.headers {
		fields.Set(lines.PropertyPrefix+name, value)
	}
	r.emit("delivery", fields)
}

func (r reporter) partitions(event string, byTopic map[string][]int32) {
	for _, partitions := range byTopic {
		r.emit(event, url.Values{"partitions": {joined(partitions)}})
	}
}

func (r reporter) failure(err error) {
	r.emit("error", url.Values{"error": {err.Error()}})
}

func (r reporter) emit(event string, fields url.Values) {
	fields.Set("name", r.name)
	lines.Emit(event, fields)
}
