package sse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

// rewrite reads every event and writes it out again.
func rewrite(source io.Reader, maxBytes int) (string, error) {
	var out []byte
	for reader := NewReader(source, maxBytes); ; {
		event, err := reader.Next()
		if err != nil {
			return string(out), err
		}
		out = event.Append(out)
	}
}

func TestEventsDoNotDependOnHowTheBytesArrive(t *testing.T) {
	long := strings.Repeat("漢", 5000)
	stream := ": ping\r\n\r\ndata:你好\r\n\r\nevent: delta\nid: 4\ndata: a\ndata:  b\n\n\ndata: " + long + "\n\n"
	want := "data: 你好\n\nevent: delta\ndata: a\ndata:  b\n\ndata: " + long + "\n\n"
	for _, source := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
		if got, err := rewrite(source, 1<<20); got != want || !errors.Is(err, io.EOF) {
			t.Errorf("got %.80q, %v", got, err)
		}
	}
}

func TestBrokenStreams(t *testing.T) {
	for stream, want := range map[string]error{
		"data: {":                            io.ErrUnexpectedEOF,
		"data: {}\n":                         io.ErrUnexpectedEOF,
		"data: " + strings.Repeat("x", 9000): errTooLarge,
		strings.Repeat("data: xxxx\n", 30):   errTooLarge,
	} {
		if got, err := rewrite(strings.NewReader(stream), 100); got != "" || !errors.Is(err, want) {
			t.Errorf("%.20q gave %q, %v; want %v", stream, got, err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{"data: a\n\n", "event: x\r\ndata\r\n\r\n", ":\n\ndata: [DONE]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		once, _ := rewrite(iotest.OneByteReader(bytes.NewReader(stream)), 1<<20)
		twice, err := rewrite(strings.NewReader(once), 1<<20)
		if twice != once || !errors.Is(err, io.EOF) {
			t.Fatalf("%q was rewritten as %q, %v", once, twice, err)
		}
	})
}

func TestAnEventOfManyBlocksIsWhole(t *testing.T) {
	var line strings.Builder
	for i := 0; line.Len() < 3*blockSize; i++ {
		fmt.Fprint(&line, i, " ")
	}
	stream := "data: " + line.String() + "\n\n" + "data: " + strings.ReplaceAll(line.String(), "00 ", "\ndata: ") + "\n\ndata: a\n\n"
	if got, err := rewrite(strings.NewReader(stream), 4*blockSize); got != stream || !errors.Is(err, io.EOF) {
		t.Errorf("got %d of %d bytes, %v", len(got), len(stream), err)
	}
}
