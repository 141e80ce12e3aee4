package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"flotilla/worker/sim"
)

// killingField is engines that go down when the test says so, and hold each call until then.
type killingField struct {
	release chan struct{}

	mu       sync.Mutex
	calls    map[string]int     // by request id
	inFlight map[string]*engine // likewise
	// together says that two fourth calls met on one engine.
	together bool
}

func (f *killingField) handler(e *engine) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		id := request.Header.Get("X-Request-Id")
		f.mu.Lock()
		f.calls[id]++
		for other, on := range f.inFlight {
			f.together = f.together || on == e && f.calls[other] == 4 && f.calls[id] == 4
		}
		f.inFlight[id] = e
		f.mu.Unlock()
		select {
		case <-request.Context().Done():
		case <-f.release:
			if id == "killer" {
				f.kill(e)
				return
			}
			f.mu.Lock()
			delete(f.inFlight, id)
			f.mu.Unlock()
			e.simulator.ServeHTTP(w, request)
		}
	}
}

func (f *killingField) kill(e *engine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, on := range f.inFlight {
		if on == e {
			delete(f.inFlight, id)
		}
	}
	e.inject(`{"health_status":503}`)
	e.server.CloseClientConnections()
}

func (f *killingField) state() (inFlight int, killersEngine *engine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.inFlight), f.inFlight["killer"]
}

func TestOnlyTheKillerIsBannedAndAnOperatorCanLiftThat(t *testing.T) {
	t.Parallel()
	for _, engines := range []int{1, 2} {
		t.Run(fmt.Sprint(engines, " engines"), func(t *testing.T) {
			t.Parallel()
			r := startRouter(t, "--no-worker-timeout", "1h")
			f := &killingField{release: make(chan struct{}), calls: map[string]int{}, inFlight: map[string]*engine{}}
			names := map[*engine]string{}
			for i := range engines {
				e := r.addEngine(fmt.Sprint("w", i), sim.Config{Instant: true})
				e.overrideForClients(chatPath, f.handler(e))
				names[e] = fmt.Sprint("w", i)
			}
			ask := func(id string) <-chan reply {
				return later(func() reply { return r.post(chatPath, chat("text of "+id), "X-Request-Id", id) })
			}
			restart := func(e *engine) {
				r.awaitState(names[e], "unhealthy")
				await(t, func() error {
					return differs("calls that it has yet to lose", r.worker(names[e]).Get("in_flight").Int(), 0)
				})
				e.inject(`{}`)
				r.awaitState(names[e], "ready")
			}
			killer, innocents := ask("killer"), make([]<-chan reply, 20)
			for i := range innocents {
				innocents[i] = ask(fmt.Sprint("innocent-", i))
			}
			for range 3 {
				await(t, func() error { inFlight, _ := f.state(); return differs("in flight", inFlight, 21) })
				_, doomed := f.state()
				f.kill(doomed)
				restart(doomed)
			}
			await(t, func() error {
				inFlight, _ := f.state()
				return differs("in flight or waiting", inFlight > 0 && inFlight+int(r.scrape().sum("flotilla_requests_waiting")) == 21, true)
			})
			expect(t, "the killer is a suspect", get(t, r.admin+"/bans").get(`bans.#(request_id=="killer").banned`).Raw, "false")
			close(f.release)
			refusal := <-killer
			refusal.refused(t, http.StatusUnprocessableEntity, "flotilla unban")
			for e := range names {
				e.inject(`{}`)
			}
			for _, innocent := range innocents {
				(<-innocent).ok(t)
			}
			(<-ask("killer")).refused(t, http.StatusUnprocessableEntity, "went down")
			f.mu.Lock()
			expect(t, "the killer's calls, and whether suspects ran together", fmt.Sprint(f.calls["killer"], f.together), "4 false")
			f.mu.Unlock()

			bans := get(t, r.admin+"/bans").ok(t)
			id := bans.get("bans.0.id").Str
			expect(t, "bans", bans.get("[bans.#,bans.0.banned,bans.0.request_id,bans.0.workers.#]").Raw, `[1,true,"killer",4]`)
			expect(t, "the list has the request's text", strings.Contains(bans.body, "text of"), false)
			expect(t, "the error and the log name the ban", strings.Contains(refusal.body, id) && r.awaitLog("banned a request that kills engines").Get("ban").Str == id, true)
			listing := r.flotilla("bans")
			expect(t, "flotilla bans", listing.awaitExit() == 0 && strings.Contains(listing.log(), id+"  banned"), true)
			expect(t, "flotilla unban", r.flotilla("unban", id).awaitExit(), 0)
			expect(t, "flotilla unban, again", r.flotilla("unban", id).awaitExit(), 1)
			for e := range names {
				e.override(chatPath, nil)
			}
			(<-ask("killer")).ok(t)
		})
	}
}

func TestAListIsNotBannedForTheWorkersThatDieDuringIt(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "2", "--max-concurrent-requests", "1")
	e := startEngine(t, sim.Config{Instant: true})
	calls := e.meter(completionPath)
	answered := later(func() reply { return r.post(completionPath, promptList(200, 2)) })
	for life := range 3 {
		worker := r.attach(fmt.Sprint("w", life), e.url)
		await(t, func() error {
			calls.letThrough(1)
			return differs("the sequence that was cut is served", calls.cutAreServed(), true)
		})
		calls.letThrough(2)
		calls.awaitHeld(1)
		worker.kill()
		calls.awaitHeld(0)
	}
	r.attach("last", e.url)
	calls.open()
	expect(t, "choices", (<-answered).ok(t).get("choices.#").Int(), 200)
}
