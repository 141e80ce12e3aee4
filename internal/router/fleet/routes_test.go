package fleet

import (
	"testing"
	"time"

	"flotilla/internal/protocol"
)

func announcing(name string, routes ...protocol.Route) *Worker {
	return &Worker{Name: name, Status: protocol.Status{
		State: protocol.StateReady, MaxModelLen: 100, Models: []protocol.Model{{ID: "m"}}, Routes: routes, ControlRoutes: []string{"/steer_*"},
	}}
}

func TestTheViewHasTheRoutesThatWorkersAnnounce(t *testing.T) {
	own := protocol.Route{Method: "POST", Path: "/own", Dialect: protocol.DialectChat}
	want := func(view *View, path string, dialect protocol.Dialect) {
		t.Helper()
		if route, _, found := protocol.MatchRoute(view.Routes, "POST", path); !found || route.Dialect != dialect {
			t.Errorf("%s is %+v, want the dialect %q", path, route, dialect)
		}
	}
	view := (&View{}).Next([]*Worker{announcing("a"), announcing("b", own)}, Bounds{}, time.Now())
	want(view, "/own", protocol.DialectChat)
	want(view, "/v1/completions", protocol.DialectCompletion)
	// Its clients wait in a fleet that has gone to zero.
	want(view.Next(nil, Bounds{}, time.Now()), "/own", protocol.DialectChat)

	other := protocol.Route{Method: "POST", Path: "/own", Dialect: protocol.DialectPooling}
	want(view.Next([]*Worker{announcing("a", own), announcing("b", other), announcing("c", own)}, Bounds{}, time.Now()), "/own", protocol.DialectOpaque)
	if _, _, found := protocol.MatchRoute(view.Next([]*Worker{announcing("a")}, Bounds{}, time.Now()).Routes, "POST", "/own"); found {
		t.Error("a route outlives its workers in a fleet that serves on")
	}
}

func TestAnAllowedRouteNeverGoesToAnEngineThatItSteers(t *testing.T) {
	for path, want := range map[string]bool{"/speech": true, "/steer_left": false, "/steer_left/hard": false, "/prefix/steer_left": false, "/oversteer_left": true} {
		if got := announcing("a").HasRoute(protocol.Route{Method: "POST", Path: path, Unlisted: true}); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
}
