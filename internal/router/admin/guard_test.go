package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// try makes a call such as "GET /workers" with headers given as "Name: value", and returns the status.
func try(handler http.Handler, call string, headers ...string) int {
	method, path, _ := strings.Cut(call, " ")
	request := httptest.NewRequest(method, "http://localhost"+path, nil)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if request.Header.Set(name, value); name == "Host" {
			request.Host = value
		}
	}
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, request)
	return recorder.Code
}

func TestWhoMayCallTheAdminPort(t *testing.T) {
	const bearer, password = "Authorization: Bearer " + adminKey, "Authorization: Basic OmFkbWluLWh1c2g="
	config := newRig(t).config
	config.Profiling = true
	keyed := New(config, false)
	config.Keys = nil
	local, wide := New(config, true), New(config, false)
	for name, c := range map[string]struct {
		port    http.Handler
		call    string
		headers []string
		want    int
	}{
		"the key":                     {keyed, "GET /workers", []string{bearer}, 200},
		"the key as a password":       {keyed, "GET /status", []string{password}, 200},
		"a profile with a password":   {keyed, "GET /debug/pprof/", []string{password}, 401},
		"a profile with the key":      {keyed, "GET /debug/pprof/", []string{bearer}, 200},
		"no key":                      {keyed, "GET /workers", nil, 401},
		"a wrong key":                 {keyed, "GET /workers", []string{bearer + "x"}, 401},
		"no key, on an unknown route": {keyed, "GET /nothing", nil, 401},
		"metrics without the key":     {keyed, "GET /metrics", nil, 200},
		"a web page with the key":     {keyed, "POST /flush_cache", []string{password, "Sec-Fetch-Site: cross-site"}, 403},
		"beyond loopback":             {wide, "GET /workers", nil, 403},
		"metrics beyond loopback":     {wide, "GET /metrics", nil, 200},
		"on loopback":                 {local, "GET /workers", nil, 200},
		"under a foreign name":        {local, "GET /workers", []string{"Host: page.example"}, 403},
		"our own page":                {local, "GET /status", []string{"Origin: http://localhost"}, 200},
		"a page on another port":      {local, "GET /status", []string{"Origin: http://localhost:3000"}, 403},
		"a page without an origin":    {local, "GET /status", []string{"Origin: null"}, 403},
		"a page by its referrer":      {local, "GET /status", []string{"Referer: http://page.example/"}, 403},
		"a link to the front page":    {local, "GET /", []string{"Sec-Fetch-Site: cross-site"}, 200},
		"a change by an unknown user": {local, "POST /flush_cache", nil, 403},
	} {
		equal(t, name, try(c.port, c.call, c.headers...), c.want)
	}
}

func TestWhoMayMakeAdminCallsOnTheAPIPort(t *testing.T) {
	keyed := newRig(t).config
	keyless := keyed
	keyless.Keys = nil
	for name, c := range map[string]struct {
		config  Config
		port    APIPort
		call    string
		headers []string
		want    int
	}{
		"a private port":          {keyless, APIPort{Loopback: true}, "GET /list_workers", nil, 200},
		"behind a proxy":          {keyless, APIPort{Loopback: true}, "GET /list_workers", []string{"Via: proxy"}, 403},
		"a port with client keys": {keyless, APIPort{Loopback: true, HasKeys: true}, "GET /list_workers", nil, 403},
		"beyond loopback":         {keyless, APIPort{}, "GET /list_workers", nil, 403},
		"without the admin key":   {keyed, APIPort{Loopback: true}, "GET /list_workers", nil, 401},
		"with it":                 {keyed, APIPort{HasKeys: true}, "GET /list_workers", []string{"X-Api-Key: " + adminKey, "Via: proxy"}, 200},
		"the admin port's own":    {keyed, APIPort{}, "POST /workers/a/drain", []string{"X-Api-Key: " + adminKey}, 404},
	} {
		beside := NewBesideAPI(c.config, c.port)
		equal(t, name, try(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refusal := beside.Serve(w, r); refusal != nil {
				writeError(w, refusal)
			}
		}), c.call, c.headers...), c.want)
	}
}
