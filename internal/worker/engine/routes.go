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

// KeepServed returns those of the routes that a FastAPI or axum server has. It tries each
// with a GET, which runs nothing: a POST route answers 405, and a missing one 404.
func KeepServed(ctx context.Context, client *Client, routes []protocol.Route) (served []protocol.Route, err error) {
	for _, route := range routes {
		_, err := client.Fetch(ctx, route.Path, nil)
		refusal, answered := errors.AsType[*StatusError](err)
		switch {
		case err != nil && !answered:
			return nil, err
		case !answered, refusal.Status != http.StatusNotFound:
			served = append(served, route)
		}
	}
	return served, nil
}
