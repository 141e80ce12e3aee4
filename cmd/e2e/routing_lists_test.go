package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// promptList returns a completion request with so many different prompts.
func promptList(prompts, maxTokens int) string {
	list := make([]string, prompts)
	for i := range list {
		list[i] = fmt.Sprint("prompt ", i)
	}
	text, _ := json.Marshal(list)
	return fmt.Sprintf(`{"prompt":%s,"max_tokens":%d,"ignore_eos":true,"temperature":0}`, text, maxTokens)
}

// turnstile holds the calls to a route of an engine until the test lets them through.
type turnstile struct {
	t            *testing.T
	passes       chan struct{}
	held, served atomic.Int64
	cut          sync.Map // the ids of the calls that were cut and have not come again
}

// overrideForClients leaves the calls that the worker makes for itself to the simulator.
func (e *engine) overrideForClients(path string, handler http.HandlerFunc) {
	e.override(path, func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("X-Request-Id") == "" {
			e.simulator.ServeHTTP(w, request)
		} else {
			handler(w, request)
		}
	})
}

func (e *engine) meter(path string) *turnstile {
	s := &turnstile{t: e.t, passes: make(chan struct{})}
	e.overrideForClients(path, func(w http.ResponseWriter, request *http.Request) {
		s.held.Add(1)
		select {
		case <-request.Context().Done():
			s.cut.Store(request.Header.Get("X-Request-Id"), true)
			s.held.Add(-1)
		case <-s.passes:
			s.cut.Delete(request.Header.Get("X-Request-Id"))
			s.held.Add(-1)
			e.simulator.ServeHTTP(w, request)
			s.served.Add(1)
		}
	})
	return s
}

// letThrough returns when the engine has served so many more calls.
func (s *turnstile) letThrough(calls int64) {
	s.t.Helper()
	want := s.served.Load() + calls
	for range calls {
		select {
		case s.passes <- struct{}{}:
		case <-time.After(patience):
			s.t.Fatal("no call came")
		}
	}
	await(s.t, func() error { return differs("served", s.served.Load(), want) })
}

func (s *turnstile) awaitHeld(calls int64) {
	s.t.Helper()
	await(s.t, func() error { return differs("held", s.held.Load(), calls) })
}

func (s *turnstile) cutAreServed() bool {
	for range s.cut.Range {
		return false
	}
	return true
}

func (s *turnstile) open() { close(s.passes) }

func TestAListTakesOnePlaceInTheQueueAndTurnsLikeOneRequest(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--queue-size", "100", "--max-concurrent-requests", "4")
	calls := r.addEngine("a", sim.Config{Instant: true}).meter(completionPath)
	list := later(func() reply { return r.post(completionPath, promptList(1000, 2)) })
	calls.awaitHeld(4)
	r.awaitWaiting(996)

	chats := make([]<-chan reply, 20)
	for i := range chats {
		chats[i] = later(func() reply { return r.post(chatPath, chat(fmt.Sprint(i), `"max_tokens":2`)) })
	}
	r.awaitWaiting(996 + 20)
	calls.letThrough(2 * 20)
	for _, answered := range chats {
		(<-answered).ok(t)
	}
	r.awaitWaiting(996 - 2*20)
	calls.open()
	expect(t, "choices", (<-list).ok(t).get("choices.#").Int(), 1000)
	r.awaitWaiting(0)
}

func TestAListFillsTheFleet(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	var engines []*engine
	for _, name := range []string{"a", "b"} {
		engines = append(engines, r.addEngine(name, sim.Config{Instant: true, MaxNumSeqs: 150}))
		engines[len(engines)-1].inject(`{"hold":true}`)
	}
	leave := begin(t, r.api+completionPath, promptList(600, 2))
	for _, e := range engines {
		e.awaitStat("running", 150)
	}
	leave()
	r.awaitWaiting(0)
	r.awaitIdle()
}

func TestAListKeepsItsAnswersWhileTheFleetIsEmpty(t *testing.T) {
	t.Parallel()
	const prompts, atOnce = 150, 8
	for _, beforeTheDrain := range []int64{0, 60} {
		r := startRouter(t, "--no-worker-timeout", "1ms", "--max-concurrent-requests", fmt.Sprint(atOnce))
		first := r.addEngine("first", sim.Config{Instant: true})
		calls := first.meter(completionPath)
		list := later(func() reply { return r.post(completionPath, promptList(prompts, 2)) })
		calls.letThrough(beforeTheDrain)
		calls.awaitHeld(atOnce)
		first.worker.signal(syscall.SIGTERM)
		r.awaitState("first", "draining")
		calls.open()
		r.awaitState("first", "")
		r.post(chatPath, chat("has nothing to lose")).refused(t, 503, "--no-worker-timeout")
		left := prompts - beforeTheDrain - atOnce
		r.awaitWaiting(float64(left))

		second := startEngine(t, sim.Config{Instant: true})
		rest := second.meter(completionPath)
		rest.open()
		r.attach("second", second.url)
		got := (<-list).ok(t)
		await(t, func() error { return differs("prompts that were left for the second worker", rest.served.Load(), left) })
		expect(t, "the answers", outline(got, prompts), outline(post(t, second.url+completionPath, promptList(prompts, 2)), prompts))
	}
}

func TestAListOutlivesOneErrorOfEachWorker(t *testing.T) {
	t.Parallel()
	for _, prompts := range []int{1, 8} {
		r := startRouter(t, "--no-worker-timeout", "2s")
		var engines []*turnstile
		for _, name := range []string{"a", "b"} {
			e := r.addEngine(name, sim.Config{Instant: true})
			e.inject(`{"status":500,"count":1}`)
			engines = append(engines, e.meter(completionPath))
		}
		list := later(func() reply { return r.post(completionPath, promptList(prompts, 2)) })
		// The prompts are slow: both that failed are running again before any has finished.
		if prompts > 1 {
			for _, calls := range engines {
				calls.letThrough(1)
			}
			await(t, func() error { return differs("held", engines[0].held.Load()+engines[1].held.Load(), 8) })
		}
		for _, calls := range engines {
			calls.open()
		}
		expect(t, "choices", (<-list).ok(t).get("choices.#").Int(), int64(prompts))
	}
}
