package worker

import (
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/probe"
)

// routesOf returns the engine's routes for clients, or none if it has not been seen yet.
func routesOf(seen *probe.Engine) []protocol.Route {
	if seen.Adapter == nil {
		return nil
	}
	traits := seen.Adapter.Traits()
	standard := slices.DeleteFunc(protocol.Routes(), func(route protocol.Route) bool { return !slices.Contains(traits.Routes, route.Path) })
	return append(standard, traits.OwnRoutes...)
}

// controlRoutesOf returns the patterns of the routes that steer the engine.
func controlRoutesOf(seen *probe.Engine) []string {
	if seen.Adapter == nil {
		return nil
	}
	return seen.Adapter.Traits().ControlRoutes
}

// routeOf returns the route of a request. One that the engine is not known to have is Unlisted.
func routeOf(seen *probe.Engine, request *protocol.Request) protocol.Route {
	route, _, found := protocol.MatchRoute(routesOf(seen), request.Method, request.Path)
	if found {
		return route
	}
	if route, _, found = protocol.MatchRoute(protocol.Routes(), request.Method, request.Path); !found {
		route = protocol.Route{Method: request.Method, Path: request.Path}
	}
	route.Unlisted = true
	return route
}
