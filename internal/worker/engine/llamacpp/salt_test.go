package llamacpp

import (
	"net/http/httptest"
	"testing"

	"flotilla/internal/worker/engine"
)

func TestASweepThatCannotConnectKeepsItsCause(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	client, _ := engine.NewClient(gone.URL, "")
	l := &adapter{client: client, slots: slots{each: make([]slot, 1)}}
	if err := l.sweep(t.Context()); !engine.IsUnreachable(err) {
		t.Errorf("the cause is lost: %v", err)
	}
}
