package stub

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
)

// startEngine returns its URL.
func startEngine(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		if err := Serve(t.Context(), listener, 0); err != nil {
			t.Error(err)
		}
	})
	return "http://" + listener.Addr().String()
}

func ask(t *testing.T, url string, request Request) error {
	client, err := HTTP1(url)(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	return client.Ask(request)
}

func TestTheEnginesAnswersPass(t *testing.T) {
	url := startEngine(t)
	for _, request := range []Request{
		{PromptSize: MaxPrompt, Tokens: 3, Pace: Instant},
		{PromptSize: 100, Tokens: 3, Pace: Instant, Streamed: true},
		{PromptSize: 100, Tokens: 3, Pace: Stepped(Every20ms, OutOfPhase), Streamed: true},
		{PromptSize: 100, Tokens: 3, Pace: Stepped(Every5ms, Scattered), Streamed: true},
	} {
		if err := ask(t, url, request); err != nil {
			t.Errorf("%+v: %v", request, err)
		}
	}
}

func TestAPromptThatIsNotTheBenchmarksIsRefused(t *testing.T) {
	response, err := http.Post(startEngine(t)+"/v1/chat/completions", "application/json",
		strings.NewReader(`{"max_tokens":1,"messages":[{"role":"user","content":"def compute(x):\n    return x"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	if _ = response.Body.Close(); response.StatusCode != http.StatusBadRequest {
		t.Errorf("status %d", response.StatusCode)
	}
}

func TestClientsSpeakTheProtocolThatTheyAreNamedFor(t *testing.T) {
	engine, err := url.Parse(startEngine(t))
	if err != nil {
		t.Fatal(err)
	}
	spoken := make(chan string, 1)
	router := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		spoken <- r.Proto
		httputil.NewSingleHostReverseProxy(engine).ServeHTTP(w, r)
	}))
	router.EnableHTTP2 = true
	router.StartTLS()
	defer router.Close()
	for want, dial := range map[string]Dialer{"HTTP/1.1": HTTP1(router.URL), "HTTP/2.0": HTTP2(t.Context(), router.URL)} {
		client, err := dial(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if err := client.Ask(Request{PromptSize: 100, Tokens: 3, Pace: Instant}); err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		if client.Close(); <-spoken != want {
			t.Errorf("the client of %s spoke another protocol", want)
		}
	}
}

func TestOnlyAFaithfulRouterPasses(t *testing.T) {
	url := startEngine(t)
	replace := func(old, new string) func([]byte) []byte {
		return func(text []byte) []byte { return bytes.Replace(text, []byte(old), []byte(new), 1) }
	}
	keep := replace("", "")
	for name, c := range map[string]struct {
		request, reply func([]byte) []byte
		streamed       bool
	}{
		"faithful":              {keep, keep, true},
		"faithful, whole":       {keep, keep, false},
		"a changed prompt":      {replace(`"}]`, `more"}]`), keep, true},
		"a lost token":          {keep, replace(" w1", ""), true},
		"a lost token, whole":   {keep, replace(" w1", ""), false},
		"a lost last token":     {keep, replace(" w2", ""), true},
		"a stream without DONE": {keep, replace("data: [DONE]\n\n", ""), true},
	} {
		router := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			response, err := http.Post(url+r.URL.Path, "application/json", bytes.NewReader(c.request(body)))
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			reply, _ := io.ReadAll(response.Body)
			_, _ = w.Write(c.reply(reply))
		}))
		err := ask(t, router.URL, Request{PromptSize: 100, Tokens: 3, Pace: Instant, Streamed: c.streamed})
		if router.Close(); (err == nil) != strings.HasPrefix(name, "faithful") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
