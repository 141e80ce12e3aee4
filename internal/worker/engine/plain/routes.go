package plain

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// findRoutes posts a body that is not JSON, which can start no work. A GET would not do:
// many servers answer 404 to a wrong method. A server that refuses such a body before it
// looks at the path gets an empty object, which starts none either.
func findRoutes(ctx context.Context, client *engine.Client) (paths []string, err error) {
	body := "{"
	if refusesFirst, err := hasRoute(ctx, client, "/v1/no-such-route", body); err != nil {
		return nil, err
	} else if refusesFirst {
		body = "{}"
	}
	for _, route := range protocol.Routes() {
		has := true
		switch route.Dialect {
		case protocol.DialectChat, protocol.DialectCompletion:
		case protocol.DialectSGLangGenerate:
			has = false // other engines have a /generate too, with other fields
		case protocol.DialectStoredResponse:
			has = slices.Contains(paths, "/v1/responses")
		default:
			if has, err = hasRoute(ctx, client, route.Path, body); err != nil {
				return nil, err
			}
		}
		if has {
			paths = append(paths, route.Path)
		}
	}
	return paths, nil
}

// hasRoute expects a refusal. LM Studio answers 200 where it has no route.
func hasRoute(ctx context.Context, client *engine.Client, path, body string) (bool, error) {
	_, err := client.Fetch(ctx, path, []byte(body))
	if engine.IsUnreachable(err) || engine.Shortage(err) != "" || ctx.Err() != nil {
		return false, err
	}
	refusal, answered := errors.AsType[*engine.StatusError](err)
	lacks := err == nil || engine.IsMissing(err) || errors.Is(err, engine.ErrKeyRefused) || answered && refusal.Status == http.StatusMethodNotAllowed
	return !lacks, nil
}
