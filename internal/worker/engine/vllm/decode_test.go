package vllm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
	"flotilla/worker/sim"
)

// simSide is a simulated engine with a connector, and its adapter.
type simSide struct {
	*adapter
	server *sim.Server
	// onTicket, if set, serves the next request that has a ticket.
	onTicket atomic.Pointer[http.HandlerFunc]
}

func startSide(t *testing.T, transfer *sim.KVTransfer) *simSide {
	t.Helper()
	server, err := sim.New(sim.Config{Instant: true, KVTransfer: transfer})
	if err != nil {
		t.Fatal(err)
	}
	s := &simSide{server: server}
	client := enginetest.ClientOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if handler := s.onTicket.Load(); handler != nil && bytes.Contains(body, []byte("remote_block_ids")) && s.onTicket.CompareAndSwap(handler, nil) {
			(*handler)(w, r)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	found, err := engine.Detect(t.Context(), client.ForRole(protocol.RoleAny), 0, Kind)
	if err != nil {
		t.Fatal(err)
	}
	s.adapter = found.(*adapter)
	return s
}

func (s *simSide) call(method, path, body string) gjson.Result {
	recorder := httptest.NewRecorder()
	s.server.ServeHTTP(recorder, httptest.NewRequest(method, path, strings.NewReader(body)))
	return gjson.Parse(recorder.Body.String())
}

func (s *simSide) stat(name string) int64 {
	return s.call(http.MethodGet, "/sim/stats", "").Get(name).Int()
}

func (s *simSide) awaitStat(t *testing.T, name string, want int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); s.stat(name) != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s is %d, want %d", name, s.stat(name), want)
		}
	}
}

// simPair is the Partner of its decode side.
type simPair struct {
	t               *testing.T
	prefill, decode *simSide
	withdrawn       chan struct{}
	// before and after may change a prefill's request and its ticket.
	before  func(*jsonedit.Object)
	after   func(*ticket)
	asks    int
	outcome protocol.TransferOutcome
}

func startPair(t *testing.T) *simPair {
	return &simPair{
		t: t, prefill: startSide(t, &sim.KVTransfer{Lease: time.Hour}), decode: startSide(t, &sim.KVTransfer{}), withdrawn: make(chan struct{}),
		before: func(*jsonedit.Object) {}, after: func(*ticket) {},
	}
}

func (*simPair) Address() string { return "" }

func (p *simPair) Settle(settlement protocol.Settlement) { p.outcome = settlement.Outcome }

func (p *simPair) Prefill(ctx context.Context, request engine.Request) (engine.Ticket, error) {
	p.asks++
	request.Partner, request.JSON = nil, request.JSON.Clone()
	p.before(request.JSON)
	given, err := p.prefill.traits.Transfer.Prefill(ctx, request)
	read, _ := decodeTicket(given.Body)
	p.after(&read)
	return engine.Ticket{Body: read.encode(), Withdrawn: p.withdrawn}, err
}

const withIDs = `"stream":true,"return_token_ids":true`

func story(word string) string {
	return `"messages":[{"role":"user","content":"` + strings.Repeat(" "+word, 200) + `"}],"temperature":0,"max_tokens":8`
}

// ask returns the text of a client's chat.
func (s *simSide) ask(ctx context.Context, partner engine.Partner, members ...string) (text string, _ error) {
	body, _ := jsonedit.Parse([]byte("{" + strings.Join(members, ",") + "}"))
	answer, err := s.Send(ctx, onRoute(engine.Request{ForClient: true, Partner: partner}, chatPath, body))
	if err != nil {
		return "", err
	}
	defer answer.Close()
	for {
		event, err := answer.Next()
		if errors.Is(err, io.EOF) {
			return text, nil
		} else if err != nil {
			return "", err
		}
		choice := gjson.GetBytes(event.Bytes(), "choices.0")
		text += choice.Get("delta.content").Str + choice.Get("message.content").Str
	}
}

// wantRight requires the text that an engine gives by itself.
func (p *simPair) wantRight(partner engine.Partner, mode string) {
	p.t.Helper()
	want := p.decode.call(http.MethodPost, chatPath, "{"+story("tide")+`,"cache_salt":"apart"}`).Get("choices.0.message.content").Str
	if got, err := p.decode.ask(p.t.Context(), partner, story("tide"), mode); err != nil || got != want || want == "" {
		p.t.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func (p *simPair) want(outcome protocol.TransferOutcome, abandoned int) {
	p.t.Helper()
	enginetest.WantEqual(p.t, "the outcome", p.outcome, outcome)
	enginetest.WantEqual(p.t, "caches given up", p.decode.traits.Transfer.Abandoned(), abandoned)
}

func inBothModes(t *testing.T, test func(t *testing.T, p *simPair, mode string)) {
	for _, mode := range []string{withIDs, `"stream":false`} {
		t.Run(mode, func(t *testing.T) { test(t, startPair(t), mode) })
	}
}

func TestASplitFetchesThePrompt(t *testing.T) {
	inBothModes(t, func(t *testing.T, p *simPair, mode string) {
		p.wantRight(p, mode)
		p.want(protocol.TransferDone, 0)
		enginetest.WantEqual(t, "transfers", p.decode.stat("transfers"), 1)
	})
}

func TestBlocksThatWereFetchedLateReachNoClient(t *testing.T) {
	inBothModes(t, func(t *testing.T, p *simPair, mode string) {
		served := make(chan struct{})
		p.decode.onTicket.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(served)
			// The deadline passes, and the worker's timer has yet to run.
			p.prefill.call(http.MethodPost, "/sim/expire_leases", "")
			e := p.decode.connector.epochs.current()
			e.mu.Lock()
			for deadline := range e.fetches {
				*deadline = time.Now()
			}
			e.mu.Unlock()
			wrong := httptest.NewRecorder()
			p.decode.server.ServeHTTP(wrong, r)
			p.wantRight(nil, mode) // another client's, before the fetch has been seen to end
			w.Header().Set("Content-Type", wrong.Header().Get("Content-Type"))
			_, _ = w.Write(wrong.Body.Bytes())
		})))
		p.wantRight(p, mode)
		<-served
		p.want(protocol.TransferDoubted, 1)
		enginetest.WantEqual(t, "wrong transfers", p.decode.stat("wrong_transfers"), 1)
		p.wantRight(nil, mode)
	})
}

func TestAWithdrawnTicketIsNotWaitedFor(t *testing.T) {
	inBothModes(t, func(_ *testing.T, p *simPair, mode string) {
		p.prefill.call(http.MethodPost, "/sim/faults", `{"hold_transfer":"read"}`)
		p.decode.onTicket.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(p.withdrawn)
			p.decode.server.ServeHTTP(w, r)
		})))
		p.wantRight(p, mode)
		p.want(protocol.TransferDoubted, 1)
	})
}

func TestATicketOfOldWeightsIsGivenBack(t *testing.T) {
	p := startPair(t)
	engine.TellOfNewWeights(p.decode.adapter)
	p.after = func(*ticket) { engine.TellOfNewWeights(p.decode.adapter) }
	p.wantRight(p, withIDs)
	p.want(protocol.TransferDoubted, 1)
	enginetest.WantEqual(t, "transfers", p.decode.stat("transfers"), 0)
	p.prefill.awaitStat(t, "leases", 0)
}

func TestATicketThatIsWithdrawnUnusedCostsNoCache(t *testing.T) {
	p := startPair(t)
	close(p.withdrawn)
	p.wantRight(p, withIDs)
	p.want(protocol.TransferDoubted, 0)
}

func TestAStreamOfADoubtedEpochEndsOnlyIfTheEngineHasPreempted(t *testing.T) {
	for _, preempted := range []bool{false, true} {
		s := startSide(t, &sim.KVTransfer{})
		if preempted {
			s.connector.preempted.Store(-1) // so the engine's count has risen by the next reading
		}
		answer, err := s.Send(t.Context(), onRoute(engine.Request{ForClient: true}, chatPath, object(t, story("tide")+","+withIDs)))
		if err != nil {
			t.Fatal(err)
		}
		s.connector.epochs.current().doubt()
		for err == nil {
			_, err = answer.Next()
		}
		answer.Close()
		enginetest.WantEqual(t, "it was cut", errors.Is(err, errPreempted), preempted)
	}
}

func TestAFailedFetchCostsNoCache(t *testing.T) {
	inBothModes(t, func(_ *testing.T, p *simPair, mode string) {
		p.prefill.call(http.MethodPost, "/sim/faults", `{"fail_transfers":true}`)
		p.wantRight(p, mode)
		p.want(protocol.TransferFailed, 0)
	})
}

func TestAnOldTicketIsGivenBackAndAskedForAgain(t *testing.T) {
	for old, outcome := range map[int]protocol.TransferOutcome{1: protocol.TransferDone, 2: protocol.TransferDoubted} {
		p := startPair(t)
		p.after = func(t *ticket) {
			if p.asks <= old {
				t.lease = 0
			}
		}
		p.wantRight(p, withIDs)
		p.want(outcome, 0)
		enginetest.WantEqual(t, "prefills", p.asks, 2)
		p.prefill.awaitStat(t, "leases", 0)
	}
}

func TestAPromptThatWasRenderedOtherwiseIsNotCachedAsThisOne(t *testing.T) {
	inBothModes(t, func(t *testing.T, p *simPair, mode string) {
		p.before = func(body *jsonedit.Object) { body.Set("messages", object(t, story("boat")).Get("messages")) }
		if _, err := p.decode.ask(t.Context(), p, story("tide"), mode); err != nil {
			t.Fatal(err)
		}
		enginetest.WantEqual(t, "wrong transfers", p.decode.stat("wrong_transfers"), 0)
		p.wantRight(nil, mode)
	})
}

func TestACancelDuringAFetchFreesBothSidesAndKeepsTheCache(t *testing.T) {
	inBothModes(t, func(t *testing.T, p *simPair, mode string) {
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		p.decode.onTicket.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cancel()
			<-returned
			p.decode.server.ServeHTTP(w, r)
		})))
		_, err := p.decode.ask(ctx, p, story("tide"), mode)
		close(returned)
		enginetest.WantEqual(t, "it was cancelled", errors.Is(err, context.Canceled), true)
		p.decode.awaitStat(t, "transfers", 1)
		p.prefill.awaitStat(t, "leases", 0)
		p.decode.awaitStat(t, "running", 0)
		p.want("", 0)
	})
}

func TestWhatCannotBeSplitSafelyRunsWhole(t *testing.T) {
	p := startPair(t)
	for _, members := range []string{
		story("tide") + `,"n":2`, story("tide") + `,"prompt_logprobs":0`, story("tide") + `,"echo":true`, story("tide") + `,"use_beam_search":true`,
		`"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"}}]}]`,
	} {
		p.outcome = ""
		_, _ = p.decode.ask(t.Context(), p, members) // the simulator refuses some
		p.want(protocol.TransferUnused, 0)
	}
	enginetest.WantEqual(t, "prefills", p.asks, 0)
}

func TestAnEngineShowsHowItCanTransfer(t *testing.T) {
	plain := startSide(t, nil).traits
	enginetest.WantEqual(t, "without a connector", plain.Transfer == nil && strings.Contains(plain.TransferRemedy, "NixlConnector"), true)
	producer := startSide(t, &sim.KVTransfer{Role: "kv_producer", Lease: 7 * time.Second})
	enginetest.WantEqual(t, "a producer's role", producer.traits.Transfer.Role, protocol.RolePrefill)
	enginetest.WantEqual(t, "its lease", producer.connector.lease.get(), 7*time.Second)
}
