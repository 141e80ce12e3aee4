package api

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"flotilla/internal/protocol"
)

func TestAReplyKeepsItsEnginesHeadersAndTheRoutersOwn(t *testing.T) {
	w := httptest.NewRecorder()
	w.Header().Set("X-Request-Id", "the client's")
	writeWhole(w, http.StatusTooManyRequests, []protocol.Header{
		{Name: "content-type", Value: "application/octet-stream"}, {Name: "metadata", Value: `{"a":1}`},
		{Name: "Link", Value: "one"}, {Name: "Link", Value: "two"}, {Name: "Retry-After", Value: "7"},
		{Name: "X-Request-Id", Value: "a part's"}, {Name: "Content-Length", Value: "99"},
		{Name: "Transfer-Encoding", Value: "chunked"}, {Name: "Access-Control-Allow-Origin", Value: "*"},
	}, []byte("\x00\xff"))
	want := http.Header{
		"Content-Type": {"application/octet-stream"}, "Metadata": {`{"a":1}`}, "Link": {"one", "two"}, "Retry-After": {"7"},
		"X-Request-Id": {"the client's"}, "Content-Length": {"2"}, "Content-Security-Policy": {"sandbox; default-src 'none'"},
	}
	if !reflect.DeepEqual(w.Header(), want) || w.Body.String() != "\x00\xff" {
		t.Errorf("got %v and %q", w.Header(), w.Body)
	}
}

func TestAnErrorEventWithANullCodeGetsItsStatus(t *testing.T) {
	const want = `{"error":{"message":"no","code":400}}`
	if got := (failure{&protocol.End{Status: 400, Body: []byte(`{"error":{"message":"no","code":null}}`)}}).object(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
