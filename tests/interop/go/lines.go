package main

import (
	"bufio"
	"fmt"
	"log"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const propertyPrefix = "property."

var input = bufio.NewReader(os.Stdin)

// readCommand ends the process with its input, so that it cannot outlive the scenario.
func readCommand() (string, url.Values) {
	line, err := input.ReadString('\n')
	if err != nil {
		os.Exit(0)
	}
	name, query, _ := strings.Cut(strings.TrimSpace(line), " ")
	fields, err := url.ParseQuery(query)
	if err != nil {
		log.Fatal(err)
	}
	return name, fields
}

// emit marks its line, to tell it from whatever the library prints.
func emit(event string, fields url.Values) {
	fmt.Printf("@%s %s\n", event, fields.Encode())
}

func number(fields url.Values, key string) int64 {
	value, err := strconv.ParseInt(fields.Get(key), 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func toMessage(fields url.Values) *primitive.Message {
	message := primitive.NewMessage(fields.Get("topic"), []byte(fields.Get("body")))
	message.WithTag(fields.Get("tag")).WithKeys([]string{fields.Get("key")})
	message.Flag = int32(number(fields, "flag"))
	for key := range fields {
		if name, isProperty := strings.CutPrefix(key, propertyPrefix); isProperty {
			message.WithProperty(name, fields.Get(key))
		}
	}
	return message
}

func describe(message *primitive.MessageExt) url.Values {
	fields := url.Values{
		"id":      {message.MsgId},
		"topic":   {message.Topic},
		"key":     {message.GetKeys()},
		"tag":     {message.GetTags()},
		"flag":    {fmt.Sprint(message.Flag)},
		"body":    {string(message.Body)},
		"queue":   {fmt.Sprint(message.Queue.QueueId)},
		"offset":  {fmt.Sprint(message.QueueOffset)},
		"size":    {fmt.Sprint(message.StoreSize)},
		"retries": {fmt.Sprint(message.ReconsumeTimes)},
	}
	for name, value := range message.GetProperties() {
		fields.Set(propertyPrefix+name, value)
	}
	return fields
}

var instances int

// newInstanceName gives a client connections of its own. Clients of one name share them,
// and then only the first one's group is given its checks.
func newInstanceName() string {
	instances++
	return fmt.Sprintf("%d-%d", os.Getpid(), instances)
}
