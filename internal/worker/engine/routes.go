package engine

import (
	"context"
	"errors"
	"net/http"

	"flotilla/internal/protocol"
)

// Posts returns a route for each path, with the properties of like.
func Posts(like protocol.Route, paths ...string) (routes []protocol.Route) {
	for _, path := range paths {
		like.Method, like.Path = http.MethodPost, path
		routes = append(routes, like)
	}
	return routes
}

// ProbeHeaders mark a request with which a worker studies its engine.
func ProbeHeaders() []protocol.Header {
	return []protocol.Header{{Name: "User-Agent", Value: "flotilla-probe"}}
}

// Serves reports whether a server has a route. It tries a GET, which runs nothing: a route
// for POSTs answers 405, and a missing one 404.
func Serves(ctx context.Context, client *Client, path string) (bool, error) {
	_, err := client.Fetch(ctx, path, nil)
	if refusal, answered := errors.AsType[*StatusError](err); answered {
		return refusal.Status != http.StatusNotFound, nil
	}
	return err == nil, err
}

// KeepServed returns those of the routes that a server has.
func KeepServed(ctx context.Context, client *Client, routes []protocol.Route) (served []protocol.Route, err error) {
	for _, route := range routes {
		path := route.Path
		if route.Dialect == protocol.DialectStoredResponse {
			path = "/v1/responses/none/cancel" // a GET of the response itself is a 404 either way
		}
		if has, err := Serves(ctx, client, path); err != nil {
			return nil, err
		} else if has || route.Dialect == protocol.DialectChat || route.Dialect == protocol.DialectCompletion {
			served = append(served, route)
		}
	}
	return served, nil
}

// FindRoutes returns the paths of the standard routes that a server has. Chat and completions are always among them.
func FindRoutes(ctx context.Context, client *Client) (paths []string, err error) {
	served, err := KeepServed(ctx, client, protocol.Routes())
	for _, route := range served {
		paths = append(paths, route.Path)
	}
	return paths, err
}
