package scheduler

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/link"
	"flotilla/internal/protocol/prefix"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/fleet"
)

var chatRoute = protocol.Routes()[0]

// rig is a scheduler over workers that exist only in its view. In a synctest bubble each
// of its methods returns when the scheduler has done all that it can.
type rig struct {
	*Scheduler
	ctx     context.Context
	settle  func()
	workers []fleet.Worker
	bounds  fleet.Bounds
	current atomic.Pointer[fleet.View]
	picks   atomic.Int64

	mu    sync.Mutex
	calls []*call // in the order in which their waits ended
}

// call is one of Acquire.
type call struct {
	name   string
	need   Need
	cancel context.CancelFunc
	ended  atomic.Bool
	lease  *Lease // nil once released
	err    error
}

func newRig(ctx context.Context, settle func(), change func(*Config)) *rig {
	r := &rig{ctx: ctx, settle: settle}
	r.current.Store(&fleet.View{})
	config := Config{
		View: r.current.Load, Balancer: balance.New(balance.Auto, rand.New(rand.NewPCG(1, 2))), OnPick: func(time.Duration) { r.picks.Add(1) },
		QueueSize: 10_000, QueueBytes: 1 << 30, QueueTimeout: time.Hour, MaxLeases: 1 << 30,
	}
	change(&config)
	r.Scheduler = New(config)
	return r
}

func inBubble(t *testing.T, change func(*Config), test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t.Context(), synctest.Wait, change)) })
}

func byDefault(*Config) {}

// join adds a ready worker of the model "m" that has room for so many calls.
func (r *rig) join(name string, room int, changes ...func(*fleet.Worker)) {
	worker := fleet.Worker{Name: name, StartID: name, Conn: &link.Conn{}, Account: r.Balancer.NewAccount(name), Status: protocol.Status{
		State: protocol.StateReady, MaxModelLen: 4096, Routes: protocol.Routes(), Models: []protocol.Model{{ID: "m", Weights: &protocol.Weights{Stamp: "1"}}},
	}}
	for _, change := range changes {
		change(&worker)
	}
	worker.Account.Report(protocol.Load{Limit: room})
	r.workers = append(r.workers, worker)
	r.publish()
}

func (r *rig) worker(name string) *fleet.Worker {
	return &r.workers[slices.IndexFunc(r.workers, func(w fleet.Worker) bool { return w.Name == name })]
}

func (r *rig) change(name string, change func(*fleet.Worker)) {
	change(r.worker(name))
	r.publish()
}

func (r *rig) leave(name string) {
	r.workers = slices.DeleteFunc(r.workers, func(w fleet.Worker) bool { return w.Name == name })
	r.publish()
}

func (r *rig) publish() {
	var workers []*fleet.Worker
	for _, worker := range r.workers {
		workers = append(workers, &worker)
	}
	r.current.Store(r.current.Load().Next(workers, r.bounds, time.Now()))
	r.Wake()
	r.settle()
}

func (r *rig) pass(duration time.Duration) {
	time.Sleep(duration)
	r.settle()
}

func demandFor(prompt string) balance.Demand {
	body := jsonedit.NewObject()
	body.Set("prompt", jsonedit.String(prompt))
	return balance.Demand{Sequences: 1, Prompt: prefix.Read("m", protocol.DialectCompletion, body), Generates: true, Streamed: true}
}

// needOf returns the need of a short chat with the model "m".
func needOf(tenant string, changes ...func(*Need)) Need {
	need := Need{
		Ticket: Ticket{Tenant: tenant, Since: time.Now(), NoWorkerWait: time.Hour},
		Fit:    Fit{Model: "m", Route: chatRoute, Limit: 4096, Length: 4096}, Demand: demandFor("hi"),
	}
	for _, change := range changes {
		change(&need)
	}
	return need
}

func (r *rig) start(name string, wait func(context.Context) (*Lease, error)) *call {
	ctx, cancel := context.WithCancel(r.ctx)
	c := &call{name: name, cancel: cancel}
	go func() {
		defer cancel()
		c.lease, c.err = wait(ctx)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, c)
		c.ended.Store(true)
	}()
	r.settle()
	return c
}

// ask makes a call for each letter. A letter is a tenant in either case, so that a capital can mark a call.
func (r *rig) ask(letters string, changes ...func(*Need)) (last *call) {
	for _, letter := range strings.Split(letters, "") {
		need := needOf(strings.ToLower(letter), changes...)
		last = r.start(letter, func(ctx context.Context) (*Lease, error) { return r.Acquire(ctx, need) })
		last.need = need
	}
	return last
}

func (r *rig) ended() []*call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *rig) release(c *call) {
	c.lease.Release(nil)
	c.lease = nil
	r.settle()
}

// finish ends so many calls, the oldest first, and returns the letters of those that got their places.
func (r *rig) finish(count int) (served string) {
	before := len(r.ended())
	for range count {
		calls := r.ended()
		r.release(calls[slices.IndexFunc(calls, func(c *call) bool { return c.lease != nil })])
	}
	for _, c := range r.ended()[before:] {
		served += c.name
	}
	return served
}

// outcome is the name of the call's worker, its error, or "waiting".
func (c *call) outcome() string {
	switch {
	case !c.ended.Load():
		return "waiting"
	case c.err != nil:
		return c.err.Error()
	case c.lease == nil:
		return "done"
	}
	return c.lease.Worker.Name
}

func (r *rig) count(outcome string) (calls int) {
	for _, c := range r.ended() {
		if c.outcome() == outcome {
			calls++
		}
	}
	return calls
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func priority(value int) func(*Need)  { return func(n *Need) { n.Priority = value } }
func standing(s Standing) func(*Need) { return func(n *Need) { n.Standing = s } }
func model(name string) func(*Need)   { return func(n *Need) { n.Model = name } }
func prompt(text string) func(*Need)  { return func(n *Need) { n.Demand = demandFor(text) } }

func state(s protocol.State) func(*fleet.Worker) { return func(w *fleet.Worker) { w.State = s } }
func limit(tokens int) func(*fleet.Worker)       { return func(w *fleet.Worker) { w.MaxModelLen = tokens } }

func serving(name string, weights protocol.Weights) func(*fleet.Worker) {
	return func(w *fleet.Worker) { w.Models = []protocol.Model{{ID: name, Weights: &weights}} }
}
