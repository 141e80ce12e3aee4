// Package enginetest helps to test the adapter of an engine.
package enginetest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// ClientOf serves the handler until the test ends, and returns a client for it.
func ClientOf(t *testing.T, handler http.Handler) *engine.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := engine.NewClient(server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Catalog returns what the engine serves now.
func Catalog(t *testing.T, adapter engine.Adapter) engine.Catalog {
	t.Helper()
	catalog, err := adapter.Catalog(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return catalog
}

// Relayed is an answer, read to its end.
type Relayed struct {
	Status    int
	Documents []string // the body, or the data of each event
	Figures   engine.Figures
}

// Sender is an Adapter, or a Client for going round it.
type Sender interface {
	Send(context.Context, engine.Request) (engine.Call, error)
}

// Relay sends a JSON request and reads its answer, as a worker does.
func Relay(t *testing.T, sender Sender, path, body string) Relayed {
	t.Helper()
	route, _, _ := protocol.FindRoute(path)
	request, err := jsonedit.Parse([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	answer, err := sender.Send(t.Context(), engine.Request{Route: route, Target: path, JSON: request})
	if request.Edited() {
		t.Errorf("Send changed the caller's request to %s", request.Bytes())
	}
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		return Relayed{Status: refusal.Status, Documents: []string{string(refusal.Body)}}
	} else if err != nil {
		t.Fatal(err)
	}
	defer answer.Close()
	for got := (Relayed{Status: answer.Head().Status}); ; {
		event, err := answer.Next()
		if errors.Is(err, io.EOF) {
			got.Figures = answer.Figures()
			return got
		} else if err != nil {
			t.Fatal(err)
		}
		got.Documents = append(got.Documents, string(event.Bytes()))
	}
}

// WantEqual compares deeply, and shows a difference as JSON.
func WantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		gotText, _ := json.Marshal(got)
		wantText, _ := json.Marshal(want)
		t.Errorf("%s:\n got %s\nwant %s", what, gotText, wantText)
	}
}
