package fleet

import (
	"slices"

	"flotilla/internal/protocol"
)

// HasRoute reports whether the worker's engine has the route, or may have it.
func (w *Worker) HasRoute(route protocol.Route) bool {
	return slices.ContainsFunc(w.Routes, route.Is) || route.Unlisted && !protocol.IsControlRoute(w.ControlRoutes, route.Path)
}

// routesOf returns what View.Routes holds. Where engines give one route different dialects,
// the router reads it as opaque, and each worker in its own.
func routesOf(workers []*Worker) (routes []protocol.Route) {
	var merged []protocol.Route // most workers announce what the one before them does
	for _, worker := range workers {
		if slices.Equal(worker.Routes, merged) {
			continue
		}
		merged = worker.Routes
		for _, route := range worker.Routes {
			if at := slices.IndexFunc(routes, route.Is); at < 0 {
				routes = append(routes, route)
			} else if routes[at] != route {
				routes[at] = protocol.Route{Method: route.Method, Path: route.Path}
			}
		}
	}
	for _, route := range protocol.Routes() {
		if !slices.ContainsFunc(routes, route.Is) {
			routes = append(routes, route)
		}
	}
	return routes
}
