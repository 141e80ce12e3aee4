package demo

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"flotilla/cmd/internal/child"
)

// stopTimeout is how long a member has to act on SIGTERM before it is killed.
const stopTimeout = 5 * time.Second

// family is the demo's child processes. It belongs to one goroutine.
type family struct {
	log *slog.Logger
	// onDeath is told, from another goroutine, of a member that ended unasked.
	onDeath  func(error)
	members  []*member
	watchers sync.WaitGroup
	// serving lets the members' warnings through to the log.
	serving atomic.Bool
}

// role is what a member is started from, and started again from.
type role struct {
	title   string
	command []string
	env     []string
	// worker is the name of a worker in the fleet, and empty for anything else.
	worker string
}

type member struct {
	role
	process   *child.Process
	output    *output
	dismissed atomic.Bool // the demo is ending it
}

func (f *family) start(r role) (m *member, err error) {
	m = &member{role: r, output: newOutput(f.log.With("process", r.title), &f.serving)}
	if m.process, err = child.Start(r.command, m.output, r.env...); err != nil {
		return nil, fmt.Errorf("start %s: %w", r.title, err)
	}
	f.members = append(f.members, m)
	f.watchers.Go(func() {
		switch state := m.process.Wait(); {
		case m.dismissed.Load():
		case m.worker != "" && state.Success():
			f.log.Info(m.title + " was drained, and has left")
		default:
			f.onDeath(fmt.Errorf("%s ended (%s): %s", m.title, state, cmp.Or(m.output.lastWords(), "it logged no error")))
		}
	})
	return m, nil
}

// killWorker ends a worker as a crash would, and returns it, or nil if there is none of that name.
func (f *family) killWorker(name string) *member {
	i := slices.IndexFunc(f.members, func(m *member) bool { return m.worker != "" && m.worker == name })
	if i < 0 {
		return nil
	}
	m := f.members[i]
	f.members = slices.Delete(f.members, i, i+1)
	m.dismissed.Store(true)
	m.process.Kill()
	return m
}

// stop ends the members, last first, so that no worker outlives its engine or its router.
func (f *family) stop() {
	f.serving.Store(false)
	for _, m := range slices.Backward(f.members) {
		m.dismissed.Store(true)
		m.process.Stop(stopTimeout)
	}
	f.watchers.Wait()
}

func (m *member) awaitListening(ctx context.Context) (addresses, error) {
	select {
	case addrs := <-m.output.listening:
		return addrs, nil
	case <-ctx.Done():
		return addresses{}, fmt.Errorf("%s did not start listening: %w", m.title, ctx.Err())
	}
}
