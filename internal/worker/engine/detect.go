package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"flotilla/internal/protocol"
)

// Detect finds out which engine is behind the client. It fails while the engine
// is still starting. statedLimit is the worker's --max-model-len, or 0.
func Detect(ctx context.Context, client *Client, statedLimit int) (Adapter, error) {
	models, err := listModels(ctx, client)
	if err != nil {
		return nil, err
	}
	switch models[0].OwnedBy {
	case "vllm", "vllm-frontend-rs":
		return detectVLLM(ctx, client, models)
	case "llamacpp":
		return detectLlamaCpp(ctx, client)
	}
	return detectOther(ctx, client, models, statedLimit)
}

// listedModel is an entry of an engine's /v1/models.
type listedModel struct {
	ID          string `json:"id"`
	OwnedBy     string `json:"owned_by"`
	Root        string `json:"root"`
	Parent      string `json:"parent"`
	MaxModelLen int    `json:"max_model_len"`
}

type modelList []listedModel

func listModels(ctx context.Context, client *Client) (modelList, error) {
	list, err := fetchJSON[struct{ Data modelList }](ctx, client, "/v1/models", nil)
	if err == nil && (len(list.Data) == 0 || list.Data[0].ID == "") {
		err = errors.New("/v1/models lists no model")
	}
	return list.Data, err
}

func (list modelList) catalog(maxModelLen int) (Catalog, error) {
	if maxModelLen <= 0 {
		return Catalog{}, errors.New("the engine does not tell its limit; give it with --max-model-len")
	}
	catalog := Catalog{MaxModelLen: maxModelLen, WeightsVersion: cmp.Or(list[0].Root, list[0].ID)}
	for _, model := range list {
		catalog.Models = append(catalog.Models, protocol.Model{ID: model.ID, OwnedBy: model.OwnedBy, Root: model.Root, Parent: model.Parent})
	}
	return catalog, nil
}

// findRoutes tries the POST routes with a GET, which runs nothing. FastAPI and
// axum answer 405 where the route exists and 404 where it does not.
func findRoutes(ctx context.Context, client *Client) (paths []string, err error) {
	for _, route := range protocol.Routes() {
		path := route.Path
		if route.Dialect == protocol.DialectStoredResponse {
			path = "/v1/responses/{id}/cancel" // a GET of the other is a 404 either way
		}
		_, err := client.fetch(ctx, strings.Replace(path, "{id}", "none", 1), nil)
		refusal, answered := errors.AsType[*StatusError](err)
		switch {
		case err != nil && !answered:
			return nil, err
		case !answered, refusal.Status != http.StatusNotFound, route.Dialect == protocol.DialectChat, route.Dialect == protocol.DialectCompletion:
			paths = append(paths, route.Path)
		}
	}
	return paths, nil
}
