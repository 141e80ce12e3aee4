package e2e

import (
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

const browserAgent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

// callAs lists the models, or posts a chat, as if the router had that host name.
func (r *router) callAs(host, method string, headers ...string) reply {
	r.t.Helper()
	request := newPost(r.t, r.api+chatPath, []byte(chat("hi")), headers...)
	if method == http.MethodGet {
		request = newPost(r.t, r.api+"/v1/models", nil, headers...)
	}
	request.Method, request.Host = method, host
	return do(r.t, httpClient, request)
}

func TestAPageOfAnotherSiteCannotCallARouterWithoutKeys(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--allowed-origins", "https://chat.example")
	r.addEngine("a", sim.Config{Instant: true})
	own := strings.TrimPrefix(r.api, "http://")
	const rebound = "page.example:30000"

	for _, origin := range []string{"https://page.example", "null", "http://localhost:5173", "https://chat.example.org"} {
		r.callAs(own, http.MethodPost, "Origin", origin, "Content-Type", "text/plain").refused(t, 403, "--allowed-origins")
		r.callAs(own, http.MethodGet, "Origin", origin).refused(t, 403, "--allowed-origins")
	}
	r.callAs(own, http.MethodGet, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "no-cors").refused(t, 403, "--allowed-origins")
	r.callAs(rebound, http.MethodPost, "Origin", "http://"+rebound, "Sec-Fetch-Site", "same-origin").refused(t, 403, "--allowed-origins")
	for _, sign := range [][]string{{"User-Agent", browserAgent}, {"Referer", "http://" + rebound + "/"}, {"Sec-Fetch-Site", "same-origin"}} {
		r.callAs(rebound, http.MethodGet, sign...).refused(t, 403, "--allowed-origins")
	}
	expect(t, "calls to workers", r.scrape().sum("flotilla_attempts_total"), 0)

	r.callAs(own, http.MethodPost, "Origin", "https://chat.example").ok(t)
	r.callAs("chat.example", http.MethodGet, "User-Agent", browserAgent, "Sec-Fetch-Site", "same-origin").ok(t) // a page behind the same proxy
	r.callAs(own, http.MethodGet, "User-Agent", browserAgent, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate").ok(t)
	startRouter(t, "--allowed-origins", "*").callAs(rebound, http.MethodGet, "User-Agent", browserAgent).ok(t)
	startRouter(t, "--api-key", "k").callAs(rebound, http.MethodGet, "Origin", "https://page.example", "X-Api-Key", "k").ok(t)
}

func TestOtherClientsMayCallARouterByAnyName(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	r.callAs("page.example", http.MethodPost, "Origin", "http://page.example").refused(t, 403, "--allowed-origins")
	for _, headers := range [][]string{
		{"User-Agent", "OpenAI/Python 2.0.0", "X-Forwarded-For", "192.0.2.1"},
		{"User-Agent", "node", "Sec-Fetch-Mode", "cors", "Accept-Language", "*"},
		{"User-Agent", "Mozilla/5.0 (Windows NT; Windows NT 10.0; en-US) WindowsPowerShell/5.1"},
	} {
		r.callAs("flotilla.default.svc", http.MethodGet, headers...).ok(t)
		r.callAs("flotilla.default.svc", http.MethodPost, headers...).ok(t)
	}
}
