// Drives a Kafka client with a scenario's commands, which ../../README.md lists. Arguments: franz-go|sarama ADDRESS.
package main

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"halfpipe/interop/lines"
)

type library interface {
	createTopic(topic string, partitions int32) error
	openProducer(settings url.Values) (producer, error)
	openConsumer(settings url.Values, report reporter) (io.Closer, error)
	openRelay(settings url.Values) (relay, error)
	// offsetAt returns -1 if every record is older.
	offsetAt(topic string, partition int32, timestamp int64) (int64, error)
}

type producer interface {
	// send fills in where each record was acknowledged to be.
	send(records []*record) error
	begin() error
	end(commit bool) error
}

// relay copies records in upper case, with the input's offsets in the same transaction.
type relay interface {
	io.Closer
	relay(count int) error
	end(commit bool) error
}

type driver struct {
	library   library
	producers map[string]producer
	consumers map[string]io.Closer
	batch     []*record
	relay     relay
}

func main() {
	addresses := strings.Split(os.Args[2], ",")
	libraries := map[string]library{"franz-go": franzGo{addresses}, "sarama": ibmSarama{addresses}}
	d := &driver{library: libraries[os.Args[1]], producers: map[string]producer{}, consumers: map[string]io.Closer{}}
	for {
		lines.Answer(d.run(lines.ReadCommand()))
	}
}

func (d *driver) run(command string, fields url.Values) (reply url.Values, err error) {
	name, topic := fields.Get("name"), fields.Get("topic")
	switch command {
	case "log-in":
		err = logIn(fields)
	case "create-topic":
		err = d.library.createTopic(topic, int32(lines.Number(fields, "partitions")))
	case "open-producer":
		d.producers[name], err = d.library.openProducer(fields)
	case "add":
		d.batch = append(d.batch, toRecord(fields))
	case "send":
		records := d.batch
		d.batch = nil
		err = d.producers[name].send(records)
		reply = places(records)
	case "begin":
		err = d.producers[name].begin()
	case "commit", "abort":
		err = d.producers[name].end(command == "commit")
	case "open-consumer":
		d.consumers[name], err = d.library.openConsumer(fields, reporter{name})
	case "close-consumer":
		err = d.consumers[name].Close()
	case "offset-at":
		offset, err := d.library.offsetAt(topic, int32(lines.Number(fields, "partition")), lines.Number(fields, "timestamp"))
		return url.Values{"offset": {fmt.Sprint(offset)}}, err
	case "open-relay":
		d.relay, err = d.library.openRelay(fields)
	case "relay":
		err = d.relay.relay(int(lines.Number(fields, "count")))
	case "commit-relay", "abort-relay":
		err = d.relay.end(command == "commit-relay")
	case "close-relay":
		err = d.relay.Close()
	default:
		err = fmt.Errorf("unknown command %s", command)
	}
	return reply, err
}
