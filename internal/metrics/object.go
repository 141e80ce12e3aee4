package metrics

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// object writes a JSON object for each reply, at half of what reflection costs.
// A nil pointer or slice is null.
type object struct{ text []byte }

// open begins an object as the value of the last key, or as the whole text.
func (o *object) open()  { o.text = append(o.text, '{') }
func (o *object) close() { o.text = append(o.text, '}') }

func (o *object) key(name string) *object {
	if o.text[len(o.text)-1] != '{' {
		o.text = append(o.text, ',')
	}
	o.string(name)
	o.text = append(o.text, ':')
	return o
}

func (o *object) raw(text string) { o.text = append(o.text, text...) }

func (o *object) string(s string) {
	if strings.ContainsFunc(s, func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }) {
		quoted, _ := json.Marshal(s) // every string encodes
		o.text = append(o.text, quoted...)
	} else {
		o.text = append(append(append(o.text, '"'), s...), '"')
	}
}

// label writes null for "".
func (o *object) label(s string) {
	if s == "" {
		o.raw("null")
	} else {
		o.string(s)
	}
}

// float writes a finite number as Python does, 1.0 rather than 1, so that a client
// decodes a field to the same type whatever its value.
func (o *object) float(f *float64) {
	if f == nil {
		o.raw("null")
		return
	}
	start := len(o.text)
	if o.text = strconv.AppendFloat(o.text, *f, 'f', -1, 64); bytes.IndexByte(o.text[start:], '.') < 0 {
		o.raw(".0")
	}
}

func (o *object) int(n *int) {
	if n == nil {
		o.raw("null")
	} else {
		o.text = strconv.AppendInt(o.text, int64(*n), 10)
	}
}

func (o *object) ints(numbers []int) { list(o, numbers, func(n int) { o.int(&n) }) }

func list[Item any](o *object, items []Item, write func(Item)) {
	if items == nil {
		o.raw("null")
		return
	}
	o.raw("[")
	for i, item := range items {
		if i > 0 {
			o.raw(",")
		}
		write(item)
	}
	o.raw("]")
}

// extra passes on a field that an engine sent, if it is JSON.
func (o *object) extra(field Field) {
	if json.Valid([]byte(field.JSON)) {
		o.key(field.Name).raw(field.JSON)
	}
}

// strings writes null for none.
func (o *object) strings(values []string) {
	if len(values) == 0 {
		o.raw("null")
		return
	}
	list(o, values, o.string)
}
