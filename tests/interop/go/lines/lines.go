// Package lines reads a scenario's commands and writes a driver's replies and events.
package lines

import (
	"bufio"
	"fmt"
	"log"
	"net/url"
	"os"
	"strconv"
	"strings"
)

const PropertyPrefix = "property."

var input = bufio.NewReader(os.Stdin)

// ReadCommand ends the process with its input, so that it cannot outlive the scenario.
func ReadCommand() (string, url.Values) {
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

// Emit marks its line, to tell it from whatever the library prints.
func Emit(event string, fields url.Values) {
	fmt.Printf("@%s %s\n", event, fields.Encode())
}

func Number(fields url.Values, key string) int64 {
	value, err := strconv.ParseInt(fields.Get(key), 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Answer reports the outcome of a command.
func Answer(reply url.Values, err error) {
	if err != nil {
		Emit("failed", url.Values{"error": {err.Error()}})
	} else {
		Emit("done", reply)
	}
}

func Properties(fields url.Values) map[string]string {
	properties := map[string]string{}
	for key := range fields {
		if name, isProperty := strings.CutPrefix(key, PropertyPrefix); isProperty {
			properties[name] = fields.Get(key)
		}
	}
	return properties
}
