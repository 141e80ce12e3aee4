//go:build vllm || sglang || llamacpp

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

// cutCase is a request for the test model, and after how many events to cut it.
type cutCase struct {
	path, body  string
	first, last int
}

func cutCases(tokens int) []cutCase {
	// Each of these characters takes several tokens.
	const rare = "龘鑫犇龘鑫犇龘鑫犇龘鑫犇龘"
	base := fmt.Sprintf(`"temperature":0,"max_tokens":%d,%s`, tokens, withUsage)
	return []cutCase{
		{chatPath, chat(travel, base), 2, 13},
		{chatPath, chat(travel, base, `"stop":["NEVER-SEEN","a while."]`), 2, 10},
		{completionPath, completion(rare, base), 1, 5},
		{completionPath, completion(rare, base, `"stop":["NEVER"]`), 1, 5},
		{completionPath, completion("Scientists announced on Monday that", base), 1, 5},
	}
}

// eventsIn counts an event once for each of its tokens, since vLLM joins events when it falls behind.
func eventsIn(data string) int { return max(1, int(gjson.Get(data, "choices.0.token_ids.#").Int())) }

// lastCut is the number of events before an engine's finish and usage. It asks for ids, as a worker does.
func (c cutCase) lastCut(t *testing.T, engineURL string) int {
	events := -2
	whole := post(t, engineURL+c.path, `{"return_token_ids":true,`+c.body[1:])
	if whole.status == http.StatusBadRequest { // SGLang's chat streams have none
		whole = post(t, engineURL+c.path, c.body)
	}
	for _, event := range whole.ok(t).documents() {
		events += eventsIn(event.Raw)
	}
	return min(c.last, events)
}

// valve stands between a worker and a real engine, and stops each stream after
// the number of events in its X-Session-Id. That puts the cuts where a test wants them.
type valve struct {
	url     string
	stopped atomic.Int64
	// insideCharacter counts the streams whose last token was only part of a character.
	insideCharacter atomic.Int64
}

func startValve(t *testing.T, engineURL string) *valve {
	v := &valve{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		response, err := send(r.Context(), r.Method, engineURL+r.URL.RequestURI(), string(body))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer func() { _ = response.Body.Close() }()
		w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
		w.WriteHeader(response.StatusCode)
		events, err := strconv.Atoi(r.Header.Get("X-Session-Id"))
		if err != nil {
			_, _ = io.Copy(w, response.Body)
			return
		}
		var ids []string
		for lines := bufio.NewScanner(response.Body); events > 0 && lines.Scan(); {
			if data, found := strings.CutPrefix(lines.Text(), "data: "); found {
				events -= eventsIn(data)
				_, _ = fmt.Fprintf(w, "data: %s\n\n", data)
				for _, id := range gjson.Get(data, "choices.0.token_ids").Array() {
					ids = append(ids, id.Raw)
				}
			}
		}
		_ = http.NewResponseController(w).Flush()
		_ = response.Body.Close()
		if len(ids) > 0 && strings.HasSuffix(post(t, engineURL+"/detokenize", `{"tokens":[`+strings.Join(ids, ",")+`]}`).get("prompt").Str, "\uFFFD") {
			v.insideCharacter.Add(1)
		}
		v.stopped.Add(1)
		<-r.Context().Done()
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	v.url = server.URL
	return v
}

// cutTally counts cut streams and how they compare with uncut ones.
type cutTally struct {
	cuts, sameText, sameUsage int
	// refused counts the streams that ended with the error of one that cannot be continued.
	refused int
}

func (c *cutTally) add(t *testing.T, got, uncut reply) {
	t.Helper()
	c.cuts++
	if strings.Contains(got.get("error.message").Str, "cannot be continued safely") && !strings.Contains(got.body, "[DONE]") {
		sent, whole := got.answer(), uncut.answer()
		if !strings.HasPrefix(whole.reasoning, sent.reasoning) || !strings.HasPrefix(whole.text, sent.text) || !strings.HasPrefix(whole.calls, sent.calls) {
			t.Errorf("before the error: %+v\n           uncut: %+v", sent, whole)
		}
		t.Log(got.get("error.message").Str)
		c.refused++
		return
	}
	if got.get("error").Exists() || got.finish() == "" || got.get("metrics.routing.attempts").Int() < 2 {
		t.Errorf("not resumed:\n%s", got.body)
	}
	if counted := got.get("timings.predicted_n"); counted.Exists() && counted.Raw != uncut.get("timings.predicted_n").Raw {
		t.Errorf("the timings of a part pass for those of the whole answer:\n%s", got.body)
	}
	if got.answer() == uncut.answer() {
		c.sameText++
	} else {
		t.Errorf("resumed: %+v\n  uncut: %+v", got.answer(), uncut.answer())
	}
	if counts := "usage.[prompt_tokens,completion_tokens]"; got.get(counts).Raw == uncut.get(counts).Raw {
		c.sameUsage++
	} else {
		t.Errorf("usage %s, uncut %s", got.get(counts).Raw, uncut.get(counts).Raw)
	}
}

// startCutFleet returns a router in which cut streams wait while the survivor is cordoned.
func startCutFleet(t *testing.T, survivorURL string) *router {
	r := startRouter(t, "--no-worker-timeout", "10m", "--max-model-len", "1024")
	r.attach("survivor", survivorURL)
	return r
}

func (r *router) order(command, worker string) {
	r.t.Helper()
	expect(r.t, command, post(r.t, r.admin+"/workers/"+worker+"/"+command, "").status, http.StatusNoContent)
}

// killWorkerAtEveryCut stops a stream at each cut point of a case, and then kills their worker.
func killWorkerAtEveryCut(t *testing.T, victimURL, survivorURL string, cases []cutCase) (tally cutTally) {
	r, v := startCutFleet(t, survivorURL), startValve(t, victimURL)
	var mu sync.Mutex
	var streams int64
	for i, c := range cases {
		uncut := r.post(c.path, c.body).ok(t)
		victim := r.attach(fmt.Sprint("victim-", i), v.url)
		r.order("cordon", "survivor")
		var clients sync.WaitGroup
		for events, last := c.first, c.lastCut(t, survivorURL); events <= last; events++ {
			clients.Go(func() {
				got := r.post(c.path, c.body, "X-Session-Id", strconv.Itoa(events))
				mu.Lock()
				defer mu.Unlock()
				tally.add(t, got, uncut)
			})
			streams++
			await(t, func() error { return differs("stopped streams", v.stopped.Load(), streams) })
		}
		victim.kill()
		r.order("uncordon", "survivor")
		clients.Wait()
	}
	t.Logf("%+v, of which %d are known to be inside a character", tally, v.insideCharacter.Load())
	return tally
}

// killEngineInMidAnswer calls kill when each stream has its first output.
func killEngineInMidAnswer(t *testing.T, victimURL, survivorURL string, cases []cutCase, kill func()) (tally cutTally) {
	r := startCutFleet(t, survivorURL)
	var uncut []reply
	for _, c := range cases {
		uncut = append(uncut, r.post(c.path, c.body).ok(t))
	}
	r.attach("victim", victimURL)
	r.order("cordon", "survivor")
	var streams []*stream
	for _, c := range cases {
		s := openStream(t, r.api+c.path, c.body)
		s.until("data:")
		s.until("data:")
		streams = append(streams, s)
	}
	kill()
	r.order("uncordon", "survivor")
	for i, s := range streams {
		tally.add(t, s.rest(), uncut[i])
	}
	t.Logf("%+v", tally)
	return tally
}

// endlessCutCases are too long to finish while the others start.
func endlessCutCases(tokens int) (cases []cutCase) {
	for _, c := range cutCases(tokens) {
		c.body = strings.Replace(c.body, `,"a while."`, "", 1)
		c.body = strings.Replace(c.body, `"temperature"`, fmt.Sprintf(`"min_tokens":%d,"ignore_eos":true,"temperature"`, tokens), 1)
		cases = append(cases, c)
	}
	return cases
}
