// Package sse reads and writes server-sent events.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// Done is the data of the event that ends an OpenAI stream.
const Done = "[DONE]"

// errTooLarge is wrapped by the error for an event over the reader's limit.
var errTooLarge = errors.New("an event is over the limit")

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
	name     []byte
	data     pile
}

// NewReader returns a reader of events of up to maxBytes each. It holds little more
// than that while it finds out that one is larger.
func NewReader(source io.Reader, maxBytes int) *Reader {
	return &Reader{source: bufio.NewReader(source), maxBytes: maxBytes}
}

// Next returns the next event, which is valid until the following call. It
// returns io.EOF between events and io.ErrUnexpectedEOF inside one.
func (r *Reader) Next() (Event, error) {
	r.name, r.data = r.name[:0], pile{last: r.data.last[:0]}
	// One large event must not cost its memory for the rest of a long stream.
	if cap(r.data.last) > 2*r.source.Size() {
		r.data.last = nil
	}
	for {
		line, err := r.readLine()
		if errors.Is(err, io.EOF) && len(line)+r.data.size > 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return Event{}, err
		}
		if len(line) == 0 {
			if r.data.size > 0 {
				return Event{Name: r.name, Data: r.data.joined()[:r.data.size-1]}, nil
			}
			r.name = r.name[:0]
			continue
		}
		field, value, _ := bytes.Cut(line, []byte{':'})
		value = bytes.TrimPrefix(value, []byte{' '})
		switch string(field) {
		case "event":
			r.name = append(r.name[:0], value...)
		case "data":
			if r.data.size+len(value) > r.maxBytes {
				return Event{}, r.tooLarge()
			}
			if r.data.size == 0 && len(line) > r.source.Size() {
				r.data = pile{last: append(value, '\n'), size: len(value) + 1} // a long line has memory of its own
			} else {
				r.data.add(value)
				r.data.add([]byte{'\n'})
			}
		}
	}
}

func (r *Reader) readLine() ([]byte, error) {
	line, err := r.source.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		var long pile
		for long.add(line); errors.Is(err, bufio.ErrBufferFull); long.add(line) {
			if r.data.size+long.size > r.maxBytes+len("data: \r") {
				return nil, r.tooLarge()
			}
			line, err = r.source.ReadSlice('\n')
		}
		line = long.joined()
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'}), err
}

func (r *Reader) tooLarge() error { return fmt.Errorf("%w of %d bytes", errTooLarge, r.maxBytes) }

// blockSize is the size from which a pile stops growing a block.
const blockSize = 1 << 20

// pile gathers bytes in blocks. One slice that grew would leave several times its size as garbage.
type pile struct {
	full [][]byte
	last []byte
	size int
}

func (p *pile) add(data []byte) {
	if len(p.last)+len(data) > max(cap(p.last), blockSize) {
		p.full, p.last = append(p.full, p.last), make([]byte, 0, max(blockSize, len(data)))
	}
	p.last, p.size = append(p.last, data...), p.size+len(data)
}

func (p *pile) joined() []byte {
	if p.full != nil {
		p.full, p.last = nil, slices.Concat(append(p.full, p.last)...)
	}
	return p.last
}
