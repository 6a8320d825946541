package main

import (
	"fmt"
	"net/url"
	"os"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"halfpipe/interop/lines"
)

func toMessage(fields url.Values) *primitive.Message {
	message := primitive.NewMessage(fields.Get("topic"), []byte(fields.Get("body")))
	message.WithTag(fields.Get("tag")).WithKeys([]string{fields.Get("key")})
	message.Flag = int32(lines.Number(fields, "flag"))
	for name, value := range lines.Properties(fields) {
		message.WithProperty(name, value)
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
		fields.Set(lines.PropertyPrefix+name, value)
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
