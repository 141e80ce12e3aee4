// Package sse reads and writes server-sent events.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// Done is the data of the event that ends an OpenAI stream.
const Done = "[DONE]"

// errTooLarge is returned for an event over the reader's limit.
var errTooLarge = errors.New("event too large")

// Event is one event of a stream.
type Event struct {
	Name []byte // empty for an unnamed event
	Data []byte
}

// Append appends the event's wire form, with LF line ends, to dst.
func (e Event) Append(dst []byte) []byte {
	if len(e.Name) > 0 {
		dst = append(append(append(dst, "event: "...), e.Name...), '\n')
	}
	for line := range bytes.SplitSeq(e.Data, []byte{'\n'}) {
		dst = append(append(append(dst, "data: "...), line...), '\n')
	}
	return append(dst, '\n')
}

// Reader splits a stream into events, however its bytes are cut into reads.
// Lines end in LF or CRLF. Comments and events without data are skipped.
type Reader struct {
	source   *bufio.Reader
	maxBytes int
	event    Event
}

// NewReader returns a reader of events of up to maxBytes each.
func NewReader(source io.Reader, maxBytes int) *Reader {
	return &Reader{source: bufio.NewReader(source), maxBytes: maxBytes}
}

// Next returns the next event, which is valid until the following call. It
// returns io.EOF between events and io.ErrUnexpectedEOF inside one.
func (r *Reader) Next() (Event, error) {
	r.event = Event{Name: r.event.Name[:0], Data: r.event.Data[:0]}
	// One large event must not cost its memory for the rest of a long stream.
	if cap(r.event.Data) > 2*r.source.Size() {
		r.event.Data = nil
	}
	for {
		line, err := r.readLine()
		if errors.Is(err, io.EOF) && len(line)+len(r.event.Data) > 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return Event{}, err
		}
		if len(line) == 0 {
			if size := len(r.event.Data); size > 0 {
				return Event{Name: r.event.Name, Data: r.event.Data[:size-1]}, nil
			}
			r.event.Name = r.event.Name[:0]
			continue
		}
		field, value, _ := bytes.Cut(line, []byte{':'})
		value = bytes.TrimPrefix(value, []byte{' '})
		switch string(field) {
		case "event":
			r.event.Name = append(r.event.Name[:0], value...)
		case "data":
			if len(r.event.Data)+len(value) > r.maxBytes {
				return Event{}, errTooLarge
			}
			if len(r.event.Data) == 0 && len(line) > r.source.Size() {
				r.event.Data = append(value, '\n') // a long line has memory of its own
			} else {
				r.event.Data = append(append(r.event.Data, value...), '\n')
			}
		}
	}
}

func (r *Reader) readLine() ([]byte, error) {
	line, err := r.source.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		var long bytes.Buffer
		for long.Write(line); errors.Is(err, bufio.ErrBufferFull); long.Write(line) {
			if long.Len() > r.maxBytes+len("data: \r") {
				return nil, errTooLarge
			}
			line, err = r.source.ReadSlice('\n')
		}
		line = long.Bytes()
	}
	return bytes.TrimRight(line, "\r\n"), err
}
