package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// verdict is what became of one request.
type verdict string

const (
	verdictIntact    verdict = "intact"
	verdictCancelled verdict = "cancelled by the client"
	verdictOrphaned  verdict = "ended with their router"
	verdictLost      verdict = "lost"
	verdictAltered   verdict = "altered"
)

const (
	maxOpenRequests = 1000
	maxComplaints   = 10
	plainKind       = "plain"
)

// question is a request, and what an undisturbed engine answers.
type question struct {
	kind       string // the name of a requestKind, or plainKind
	path, body string
	choices    int
	leaveAfter time.Duration // when the client hangs up, or 0 if it stays
	want       reply
}

// stormLoad sends seeded requests at a steady rate and judges every answer.
type stormLoad struct {
	t         *testing.T
	seed      uint64
	reference *sim.Server
	// topics is how many beginnings the prompts share, so that a poisoned cache shows in later answers. 0 is none.
	topics int

	mu             sync.Mutex
	sent           int
	open           map[int]bool // by the request's number
	verdicts       map[verdict]int
	retried        int            // intact answers, neither streamed nor split, that took several attempts
	asked, resumed map[string]int // by kind; the second counts intact answers only
}

// startLoad returns the load, and a function that stops it and waits for its answers.
func startLoad(t *testing.T, seed uint64, perSecond int, pick func(request int) *stormRouter) (l *stormLoad, finish func()) {
	return startLoadOnTopics(t, seed, perSecond, 0, pick)
}

func startLoadOnTopics(t *testing.T, seed uint64, perSecond, topics int, pick func(request int) *stormRouter) (l *stormLoad, finish func()) {
	reference, err := sim.New(sim.Config{Instant: true})
	if err != nil {
		t.Fatal(err)
	}
	l = &stormLoad{
		t: t, seed: seed, reference: reference, topics: topics, open: map[int]bool{}, verdicts: map[verdict]int{},
		asked: map[string]int{}, resumed: map[string]int{},
	}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	clients.Go(func() {
		slots := make(chan struct{}, maxOpenRequests)
		for i, began := 0, time.Now(); ctx.Err() == nil; i++ {
			slots <- struct{}{}
			l.mu.Lock()
			l.sent, l.open[i] = i+1, true
			l.mu.Unlock()
			clients.Go(func() {
				q := l.question(i)
				l.ask(i, q, pick(i))
				<-slots
			})
			time.Sleep(time.Until(began.Add(time.Duration(i+1) * time.Second / time.Duration(perSecond))))
		}
	})
	finish = sync.OnceFunc(func() {
		stop()
		clients.Wait()
		reference.Close()
	})
	t.Cleanup(finish)
	return l, finish
}

// question depends only on the seed and the request's number.
func (l *stormLoad) question(i int) question {
	random := rand.New(rand.NewPCG(l.seed, uint64(i)))
	percent := func(chance int) bool { return random.IntN(100) < chance }
	prompt := fmt.Sprintf("Question %d of storm %d:%s", i, l.seed, words(random.IntN(60)))
	if l.topics > 0 {
		// The topics move on, or every engine would soon have them all cached.
		prompt = longPrompt(fmt.Sprint(i/10+random.IntN(l.topics))) + prompt
	}
	q := question{kind: plainKind, path: completionPath, choices: 1}
	if percent(5) {
		q.leaveAfter = time.Duration(1+random.IntN(1000)) * time.Millisecond
	}
	if i%5 < 3 {
		kind := requestKinds[random.IntN(len(requestKinds))]
		q.kind, q.path, q.body = kind.name, kind.path, kind.body(prompt, percent(85))
		l.consult(&q)
		return q
	}
	fields := map[string]any{"prompt": prompt, "temperature": 0, "max_tokens": 10 + random.IntN(60), "ignore_eos": percent(50)}
	if percent(50) {
		delete(fields, "prompt")
		q.path, fields["messages"] = chatPath, []map[string]string{{"role": "user", "content": prompt}}
	} else if percent(10) {
		q.choices, fields["prompt"] = 2, []string{prompt, prompt + " again"}
	}
	if percent(8) {
		n := 2 + random.IntN(2)
		q.choices, fields["n"], fields["temperature"], fields["seed"] = q.choices*n, n, 1, i
	}
	consult := func() {
		body, _ := json.Marshal(fields) // strings and numbers always encode
		q.body = string(body)
		l.consult(&q)
	}
	if percent(25) {
		// The stop string spans several tokens of the answer, so that cuts fall inside it.
		consult()
		stops := []string{"never seen"}
		if text := []rune(q.want.text()); len(text) >= 36 {
			stops = append(stops, string(text[len(text)*2/3:][:12]))
		}
		fields["stop"], fields["include_stop_str_in_output"] = stops, percent(30)
	}
	if percent(65) {
		fields["stream"], fields["stream_options"] = true, map[string]bool{"include_usage": true}
	}
	consult()
	return q
}

func (l *stormLoad) consult(q *question) {
	recorder := httptest.NewRecorder()
	l.reference.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, q.path, strings.NewReader(q.body)))
	q.want = reply{recorder.Code, recorder.Header(), recorder.Body.String()}
}

func (l *stormLoad) ask(i int, q question, r *stormRouter) {
	ctx := l.t.Context()
	if q.leaveAfter > 0 {
		var leave context.CancelFunc
		ctx, leave = context.WithTimeout(ctx, q.leaveAfter)
		defer leave()
	}
	got, err := call(ctx, http.MethodPost, r.api+q.path, q.body)
	var v verdict
	switch {
	case err != nil && !q.beginsWith(got):
		v = verdictAltered
	case err != nil && ctx.Err() != nil:
		v = verdictCancelled
	case err != nil && r.killed.Load():
		v = verdictOrphaned
	case err != nil, got.status != http.StatusOK, got.get("error").Exists(), got.get("response.error").IsObject():
		v = verdictLost
	case q.essence(got) != q.essence(q.want):
		v = verdictAltered
	default:
		v = verdictIntact
	}
	retried := v == verdictIntact && q.choices == 1 && !got.streamed() && got.get("metrics.routing.attempts").Int() > 1
	resumed := v == verdictIntact && got.streamed() && l.wasResumed(q, got, r)

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, i)
	if l.asked[q.kind]++; resumed {
		l.resumed[q.kind]++
	}
	if l.verdicts[v]++; retried {
		l.retried++
	}
	if (v == verdictLost || v == verdictAltered) && l.verdicts[v] <= maxComplaints {
		l.t.Errorf("%s: request %d was %s: %s\nstatus %d, error %v, ending %s\ngot  %s\nwant %s", time.Now().Format(time.TimeOnly), i, v, q.body,
			got.status, err, got.body[max(0, len(got.body)-700):], q.essence(got), q.essence(q.want))
	}
}

// wasResumed asks the router about a stream of Messages, which has no metrics. One that has just died does not say.
func (l *stormLoad) wasResumed(q question, got reply, r *stormRouter) bool {
	if q.path != messagesPath {
		return got.get("[metrics.routing.complete,response.metrics.routing.complete]").Raw == "[false]"
	}
	status, _ := call(l.t.Context(), http.MethodGet, r.admin+"/status", "")
	return status.get(fmt.Sprintf("requests.#(id==%q).resumed", got.header.Get("X-Request-Id"))).Bool()
}

// essence is all that a fault must leave as it is.
func (q question) essence(r reply) string {
	if q.kind != plainKind {
		return r.account(q.path)
	}
	return fmt.Sprintf("%s, %d ids, %d roles, %d ends", outline(r, q.choices), len(distinct(r, "[id,created]")),
		strings.Count(r.body, `"role":"assistant"`), strings.Count(r.body, "data: [DONE]\n\n"))
}

// beginsWith reports whether the whole events of a broken stream begin the right answer.
func (q question) beginsWith(broken reply) bool {
	if !broken.streamed() {
		return true
	}
	broken.body = broken.body[:strings.LastIndexByte(broken.body, '\n')+1]
	if q.kind != plainKind {
		return broken.begins(q.path, q.want)
	}
	for i := range q.choices {
		got, _ := broken.choice(i)
		if want, _ := q.want.choice(i); !strings.HasPrefix(want, got) {
			return false
		}
	}
	return true
}

func (l *stormLoad) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

// awaitFirst waits until the first n requests have been sent and have ended.
func (l *stormLoad) awaitFirst(n int) {
	l.t.Helper()
	await(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for i := range l.open {
			if i < n {
				return fmt.Errorf("request %d has not ended", i)
			}
		}
		return differs("all were sent", l.sent >= n, true)
	})
}

// report is for a load that has finished.
func (l *stormLoad) report() string {
	text := fmt.Sprint(l.sent, " requests")
	for _, v := range []verdict{verdictIntact, verdictCancelled, verdictOrphaned, verdictLost, verdictAltered} {
		text += fmt.Sprintf(", %d %s", l.verdicts[v], v)
	}
	return text
}
