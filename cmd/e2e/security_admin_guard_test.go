package e2e

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestTheAdminKeyGuardsAllButMetrics(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--admin-key", "admin-hush", "--api-key", "client-hush", "--enable-pprof")
	worker := r.startWorker("a", "--engine-url", startEngine(t, sim.Config{Instant: true}).url)
	await(t, func() error { return differs("health", get(t, r.api+"/health").status, 200) })
	for _, headers := range [][]string{nil, bearer("client-hush"), bearer("")} {
		get(t, r.admin+"/workers", headers...).refused(t, 401, "--admin-key")
		get(t, r.admin+"/debug/pprof/heap", headers...).refused(t, 401, "--admin-key")
		post(t, r.admin+"/workers/a/drain", "", headers...).refused(t, 401, "--admin-key")
	}
	get(t, r.api+"/v1/models", bearer("admin-hush")...).refused(t, 401, "API key")
	get(t, r.admin+"/metrics").ok(t)
	get(t, r.admin+"/debug/pprof/heap", bearer("admin-hush")...).ok(t)
	expect(t, "the command line", get(t, r.admin+"/debug/pprof/cmdline", bearer("admin-hush")...).status, 404)
	password := "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:admin-hush"))
	get(t, r.admin+"/workers", "Authorization", password).ok(t)
	get(t, r.admin+"/debug/pprof/heap", "Authorization", password).refused(t, 401, "Bearer")

	without := r.flotilla("drain", "a")
	expect(t, "a drain without the key", without.awaitExit(), 1)
	expect(t, "it names the flag", strings.Contains(without.log(), "--admin-key"), true)
	expect(t, "a drain with it", r.flotilla("drain", "a", "--admin-key", "admin-hush").awaitExit(), 0)
	expect(t, "the worker's exit", worker.awaitExit(), 0)
}

func TestAnAdminPortBeyondLoopbackServesOnlyMetricsWithoutAKey(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--admin-host", "0.0.0.0")
	admin := "http://127.0.0.1" + r.admin[strings.LastIndexByte(r.admin, ':'):]
	get(t, admin+"/metrics").ok(t)
	awaitShown(r.process, "it serves only /metrics")
	get(t, admin+"/workers").refused(t, 403, "--admin-key")
	post(t, admin+"/workers/a/drain", "").refused(t, 403, "--admin-key")
}

func TestNoWebPageCanCallTheAdminPort(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	r.addEngine("a", sim.Config{Instant: true})
	expect(t, "profiles without their flag", get(t, r.admin+"/debug/pprof/heap").status, 404)
	for _, headers := range [][]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://page.example"}, {"Origin", "null"}, {"Referer", "http://page.example/x"},
	} {
		post(t, r.admin+"/workers/a/cordon", "", headers...).refused(t, 403, "web page")
		get(t, r.admin+"/workers", headers...).refused(t, 403, "web page")
	}
	for host, want := range map[string]int{"rebound.example:29000": 403, "localhost.example": 403, "localhost:29000": 200, "[::1]:29000": 200} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, r.admin+"/workers", nil)
		request.Host = host
		request.Header.Set("Sec-Fetch-Site", "same-origin")
		expect(t, "status as "+host, do(t, httpClient, request).status, want)
	}
	expect(t, "state", r.worker("a").Get("state").Str, "ready")
	expect(t, "an order from its own page", post(t, r.admin+"/workers/a/cordon", "", "Origin", r.admin).status, 204)
}

func TestACallToTheWrongPortOrRouteIsToldWhereToGo(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	post(t, r.admin+chatPath, chat("hi")).refused(t, 404, r.api)
	get(t, r.admin+"/control/pause").refused(t, 405, "takes POST")
	get(t, r.admin+"/debug/pprof/").refused(t, 404, "--enable-pprof")
	get(t, r.api+"/status").refused(t, 404, "--admin-port")
	r.post("/workers/a/drain", "").refused(t, 404, "--admin-port")
	wrongMethod := get(t, r.api+"/add_worker", "X-Request-Id", "mine")
	wrongMethod.refused(t, 405, "takes POST")
	expect(t, "its headers", wrongMethod.header.Get("Allow")+" "+wrongMethod.header.Get("X-Request-Id"), "POST mine")
	expect(t, "what tells a router from an engine", get(t, r.api+"/v1/models").header.Get("Server"), "flotilla")
}
