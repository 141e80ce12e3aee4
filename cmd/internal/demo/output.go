package demo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

const (
	maxLineBytes = 16 << 10
	// keptLines is enough for the top of a Go panic, or the end of a traceback.
	keptLines = 20
)

// addresses are the attributes of a "listening" log line, each host:port.
type addresses struct {
	API    string `json:"api"`
	Admin  string `json:"admin"`
	Gossip string `json:"gossip"`
	Addr   string `json:"addr"`
}

type logLine struct {
	Level slog.Level `json:"level"`
	Msg   string     `json:"msg"`
	Error string     `json:"error"`
	addresses
}

// output reads what a child prints. It passes warnings on, and remembers what
// might explain a death. One goroutine writes to it.
type output struct {
	log       *slog.Logger
	listening chan addresses // the first announcement
	serving   *atomic.Bool   // warnings are routine while a fleet is put together or taken apart

	partial  []byte
	trouble  []string // errors and plain text since the last ordinary log line
	panicked bool
}

func newOutput(log *slog.Logger, serving *atomic.Bool) *output {
	return &output{log: log, serving: serving, listening: make(chan addresses, 1)}
}

func (o *output) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		o.partial = append(o.partial, piece[:min(len(piece), maxLineBytes-len(o.partial))]...)
		if piece[len(piece)-1] == '\n' {
			o.endLine()
		}
	}
	return len(p), nil
}

func (o *output) endLine() {
	text := strings.TrimSpace(string(o.partial))
	o.partial = o.partial[:0]
	var line logLine
	if json.Unmarshal([]byte(text), &line) != nil || line.Msg == "" {
		o.log.Debug(text)
		o.remember(text)
		return
	}

	if line.Msg == "listening" {
		select {
		case o.listening <- line.addresses:
		default:
		}
	}
	if line.Level >= slog.LevelError {
		o.remember(cmp.Or(line.Error, line.Msg))
	} else {
		o.trouble = nil
	}
	if line.Level < slog.LevelWarn || !o.serving.Load() {
		line.Level = slog.LevelDebug
	}
	o.log.Log(context.Background(), line.Level, line.Msg, attributesOf(text)...)
}

// attributesOf returns what a log line has beside its time, level and message.
func attributesOf(line string) (attributes []any) {
	for key, value := range gjson.Parse(line).ForEach {
		if name := key.Str; name != slog.TimeKey && name != slog.LevelKey && name != slog.MessageKey {
			attributes = append(attributes, name, value.Value())
		}
	}
	return attributes
}

func (o *output) remember(text string) {
	if strings.HasPrefix(text, "panic: ") || strings.HasPrefix(text, "fatal error: ") {
		o.trouble, o.panicked = nil, true
	}
	switch {
	case text == "":
	case len(o.trouble) < keptLines:
		o.trouble = append(o.trouble, text)
	case !o.panicked:
		o.trouble = append(o.trouble[1:], text)
	}
}

// lastWords may be called once the child has ended.
func (o *output) lastWords() string {
	if len(o.partial) > 0 {
		o.endLine()
	}
	return strings.Join(o.trouble, "\n")
}
