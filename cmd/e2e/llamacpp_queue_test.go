//go:build llamacpp

package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
)

func TestLlamaCppsQueueGoesOnBehindARequestThatCannotStart(t *testing.T) {
	engine := startLlama(t, 4096, "--parallel", "1")
	for name, url := range map[string]string{"with metrics": engine.url, "without": withMetricsOff(t, engine.url)} {
		t.Run(name, func(t *testing.T) {
			r := startRouter(t)
			r.attach("a", url)
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			go func() {
				_, _ = call(ctx, http.MethodPost, engine.url+completionPath, completion("hi", `"max_tokens":8000,"ignore_eos":true,"stream":true`))
			}()
			engine.awaitRunning(1)
			enqueue := func(place float64, prompt string) <-chan reply {
				answered := make(chan reply, 1)
				go func() { answered <- r.post(completionPath, `{"max_tokens":1,"prompt":`+prompt+`}`) }()
				await(t, func() error {
					return differs("waiting", scrape(t, engine.url).sum("llamacpp:requests_deferred"), place)
				})
				return answered
			}
			bad, good := enqueue(1, `[99999999]`), enqueue(2, `"hi"`)
			leave()
			expect(t, "status of the first", (<-bad).status, http.StatusBadRequest)
			(<-good).ok(t)
		})
	}
}

// withMetricsOff returns the URL of a proxy that says the engine has no /metrics, which the test itself needs.
func withMetricsOff(t *testing.T, engineURL string) string {
	target, err := url.Parse(engineURL)
	if err != nil {
		t.Fatal(err)
	}
	props := get(t, engineURL+"/props").body
	expectIn(t, props, `"endpoint_metrics":true`)
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(target))
	routes.Handle("/props", answer(http.StatusOK, "application/json", strings.Replace(props, `"endpoint_metrics":true`, `"endpoint_metrics":false`, 1)))
	proxy := httptest.NewServer(routes)
	t.Cleanup(proxy.Close)
	return proxy.URL
}
