package engine

import (
	"cmp"
	"context"
	"errors"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/cmdline"
)

// Kind is one kind of engine.
type Kind struct {
	// Detect returns nil, and no error, if the server is of another kind.
	Detect func(context.Context, Server) (Adapter, error)
	// Programs are the commands with which a worker can launch it.
	Programs []cmdline.Program
}

// Server is what is known of an engine before its kind is.
type Server struct {
	Client *Client
	Models ModelList
	// StatedLimit is the worker's --max-model-len, or 0.
	StatedLimit int
}

// Detect returns an adapter of the first kind that recognises the engine behind the
// client. It fails while the engine is still starting.
func Detect(ctx context.Context, client *Client, statedLimit int, kinds ...Kind) (Adapter, error) {
	models, err := ListModels(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, kind := range kinds {
		if adapter, err := kind.Detect(ctx, Server{client, models, statedLimit}); err != nil {
			return nil, err
		} else if adapter != nil {
			return adapter, nil
		}
	}
	return nil, errors.New("the engine is of no known kind")
}

// ListedModel is an entry of an engine's /v1/models.
type ListedModel struct {
	ID          string `json:"id"`
	OwnedBy     string `json:"owned_by"`
	Root        string `json:"root"`
	Parent      string `json:"parent"`
	MaxModelLen int    `json:"max_model_len"`
}

// ModelList is never empty.
type ModelList []ListedModel

// ListModels reads /v1/models.
func ListModels(ctx context.Context, client *Client) (ModelList, error) {
	list, err := FetchJSON[struct{ Data ModelList }](ctx, client, "/v1/models", nil)
	if err == nil && (len(list.Data) == 0 || list.Data[0].ID == "") {
		err = errors.New("/v1/models lists no model")
	}
	return list.Data, err
}

// Catalog returns the models with their limit, which has to be known.
func (list ModelList) Catalog(maxModelLen int) (Catalog, error) {
	if maxModelLen <= 0 {
		return Catalog{}, errors.New("the engine does not tell its limit; give it with --max-model-len")
	}
	source := cmp.Or(list[0].Root, list[0].ID)
	catalog := Catalog{MaxModelLen: maxModelLen, Source: source, WeightsVersion: source}
	for _, model := range list {
		catalog.Models = append(catalog.Models, protocol.Model{ID: model.ID, OwnedBy: model.OwnedBy, Root: model.Root, Parent: model.Parent})
	}
	return catalog, nil
}
