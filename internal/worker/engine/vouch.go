package engine

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// readingDelay lets many events share a reading, and gives the engine time to count what it has just sent.
	readingDelay   = 50 * time.Millisecond
	readingTimeout = 10 * time.Second
	// maxUnvouched bounds the events of one answer that wait for a reading.
	maxUnvouched = 256
)

// Alarm is a count that an engine raises no later than it sends output which may be wrong.
type Alarm struct {
	// Read asks the engine. It is never called twice at once.
	Read func(context.Context) (int, error)

	reading sync.Mutex // is held while Read runs
	mu      sync.Mutex // guards next
	next    *reading
}

type reading struct {
	done  chan struct{} // is closed once the rest is set
	count int
	err   error
}

// soon returns a reading that has not begun yet.
func (a *Alarm) soon() *reading {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == nil {
		a.next = &reading{done: make(chan struct{})}
		go a.take(a.next)
	}
	return a.next
}

func (a *Alarm) take(r *reading) {
	defer close(r.done)
	a.reading.Lock()
	defer a.reading.Unlock()
	time.Sleep(readingDelay)
	a.mu.Lock()
	a.next = nil
	a.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), readingTimeout)
	defer cancel()
	r.count, r.err = a.Read(ctx)
}

// Doubt says when an answer needs an Alarm's word.
type Doubt struct {
	Alarm *Alarm
	// Quiet is the count from before the answer began.
	Quiet int
	// Holds is asked as each event arrives.
	Holds func() bool
	// Err ends an answer that cannot be vouched for.
	Err error
}

// Vouch passes on an event that arrives in doubt only after a later reading has found the alarm quiet.
// It reads on meanwhile, so the answer lags and keeps its pace.
func Vouch(ctx context.Context, answer Call, doubt Doubt) Call {
	return &vouched{Call: answer, ctx: ctx, doubt: doubt}
}

type vouched struct {
	Call
	ctx     context.Context
	doubt   Doubt
	waiting []unvouched
	ended   error // follows the events that wait
}

type unvouched struct {
	event *Event
	*reading
}

func (v *vouched) Next() (*Event, error) {
	for v.ended == nil && len(v.waiting) < maxUnvouched && !v.firstIsRead() {
		event, err := v.Call.Next()
		switch {
		case err != nil:
			v.ended = err
		case len(v.waiting) == 0 && !v.doubt.Holds():
			return event, nil
		default:
			v.waiting = append(v.waiting, unvouched{event.Clone(), v.doubt.Alarm.soon()})
		}
	}
	if len(v.waiting) == 0 {
		return nil, v.ended
	}
	first := v.waiting[0]
	select {
	case <-first.done:
	case <-v.ctx.Done():
		return nil, context.Cause(v.ctx)
	}
	if first.err == nil && first.count == v.doubt.Quiet {
		v.waiting[0], v.waiting = unvouched{}, v.waiting[1:]
		return first.event, nil
	}
	// An engine that has died gives no reading, and its own end says more.
	if v.waiting = nil; v.ended == nil || errors.Is(v.ended, io.EOF) {
		v.ended = v.doubt.Err
	}
	return nil, v.ended
}

func (v *vouched) firstIsRead() bool {
	if len(v.waiting) == 0 {
		return false
	}
	select {
	case <-v.waiting[0].done:
		return true
	default:
		return false
	}
}
