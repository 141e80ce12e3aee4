package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
)

var errUnvouched, errDied = errors.New("unvouched"), errors.New("died")

// numbers streams {"n":0}, {"n":1} and so on, all in the same memory.
type numbers struct {
	Call
	event       Event
	buffer      []byte
	next, count int
	before      func(n int)
	end         error
}

func (s *numbers) Next() (*Event, error) {
	if s.next == s.count {
		return nil, s.end
	}
	s.before(s.next)
	s.buffer = fmt.Appendf(s.buffer[:0], `{"n":%d}`, s.next)
	s.event.read(s.buffer)
	s.next++
	return &s.event, nil
}

func TestEventsInDoubtPassOnlyOnALaterReading(t *testing.T) {
	const count, never = maxUnvouched + 50, -1
	for name, c := range map[string]struct {
		doubtAt, alarmAt int
		end, readErr     error
		least, most      int
		want             error
	}{
		"no doubt":              {count, 3, io.EOF, nil, count, count, io.EOF},
		"a quiet alarm":         {5, never, io.EOF, nil, count, count, io.EOF},
		"an alarm at once":      {5, 5, io.EOF, nil, 5, 5, errUnvouched},
		"an alarm at the last":  {5, count - 1, io.EOF, nil, 5, count - 1, errUnvouched},
		"no reading":            {5, never, io.EOF, errDied, 5, 5, errUnvouched},
		"an end after its last": {5, never, errDied, nil, count, count, errDied},
	} {
		t.Run(name, func(t *testing.T) {
			var raised, readings atomic.Int64
			source := &numbers{count: count, end: c.end, before: func(n int) {
				if n == c.alarmAt {
					raised.Add(1)
				}
			}}
			alarm := &Alarm{Read: func(context.Context) (int, error) { readings.Add(1); return 7 + int(raised.Load()), c.readErr }}
			answer := Vouch(t.Context(), source, Doubt{Alarm: alarm, Quiet: 7, Holds: func() bool { return source.next > c.doubtAt }, Err: errUnvouched})
			passed := 0
			event, err := answer.Next()
			for ; err == nil; event, err = answer.Next() {
				if want := fmt.Sprintf(`{"n":%d}`, passed); string(event.Bytes()) != want {
					t.Fatalf("got %s, want %s", event.Bytes(), want)
				}
				passed++
			}
			if passed < c.least || passed > c.most || !errors.Is(err, c.want) {
				t.Errorf("%d events passed and then %v, want %d to %d and %v", passed, err, c.least, c.most, c.want)
			}
			if (readings.Load() == 0) != (c.doubtAt == count) {
				t.Errorf("the engine was asked %d times", readings.Load())
			}
		})
	}
}
