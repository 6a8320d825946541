// Drives rocketmq-client-go with a scenario's commands, which ../../README.md lists. Argument: ADDRESS.
package main

import (
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"halfpipe/interop/lines"
)

type driver struct {
	sender   *sender
	listener *listener
	reader   *reader
}

// login is that of the producers and consumers which start from now on. It is empty at first.
var login primitive.Credentials

func main() {
	// Without a resolver the client would look for a name server over HTTP.
	resolver := primitive.NewPassthroughResolver(strings.Split(os.Args[1], ";"))
	d := &driver{listener: &listener{resolver: resolver, failures: map[string]int{}}, reader: &reader{resolver: resolver}}
	d.sender = &sender{resolver: resolver, serve: d.serve}
	d.serve()
}

// serve runs commands until one ends the innermost local transaction, and returns its answer.
func (d *driver) serve() string {
	for {
		name, fields := lines.ReadCommand()
		if name == "end" {
			return fields.Get("answer")
		}
		lines.Answer(d.run(name, fields))
	}
}

func (d *driver) run(name string, fields url.Values) (reply url.Values, err error) {
	switch name {
	case "log-in":
		login = primitive.Credentials{AccessKey: fields.Get("user"), SecretKey: fields.Get("secret")}
	case "start-producer":
		err = d.sender.start(fields.Get("group"), fields.Get("limits") == "raised")
	case "send":
		return d.sender.send(toMessage(fields))
	case "send-one-way":
		err = d.sender.sendOneWay(toMessage(fields))
	case "send-async":
		return d.sender.sendAsync(toMessage(fields))
	case "add-to-batch":
		d.sender.batch = append(d.sender.batch, toMessage(fields))
	case "send-batch":
		return d.sender.sendBatch()
	case "begin":
		return d.sender.sendInTransaction(toMessage(fields))
	case "on-check":
		d.sender.checkAnswers.Store(fields.Get("key"), fields.Get("answer"))
	case "start-consumer":
		err = d.listener.start(fields)
	case "stop-consumer":
		err = d.listener.consumer.Shutdown()
	case "fail-once":
		d.listener.failOnce(fields.Get("key"))
	case "open-reader":
		err = d.reader.open(fields)
	case "poll":
		err = d.reader.poll()
	case "commit":
		err = d.reader.commit()
	case "close-reader":
		err = d.reader.consumer.Shutdown()
	default:
		err = fmt.Errorf("unknown command %s", name)
	}
	return nil, err
}
