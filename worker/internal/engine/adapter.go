// Package engine speaks to an inference engine. An Adapter hides how each kind
// of engine tells its limit, its load and its statistics.
package engine

import (
	"context"
	"errors"
	"fmt"

	"flotilla/metrics"
	"flotilla/protocol"
	"flotilla/protocol/jsonedit"
)

// Adapter knows one life of one engine. It is safe for concurrent use.
type Adapter interface {
	// Traits returns what was learned when the engine was detected.
	Traits() Traits
	// Catalog asks what the engine serves now.
	Catalog(ctx context.Context) (Catalog, error)
	// Health returns nil if the engine says that it can serve.
	Health(ctx context.Context) error
	// Load asks for the engine's load, which is nil if it reports none.
	Load(ctx context.Context) (*protocol.EngineLoad, error)
	// CountTokens counts the prompt of a request with the engine's own tokenizer
	// and template. A completion request has a single text prompt.
	CountTokens(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (int, error)
	// TakeFigures moves the engine's statistics, if it has any, from a reply or a
	// stream's chunk to the report.
	TakeFigures(reply *jsonedit.Object, report *metrics.Report)
}

// Traits are the facts about an engine that hold until it restarts.
type Traits struct {
	Name    string
	Version string
	// DefaultMaxTokens is the output budget of a request that names none. Where it
	// has no entry, the engine generates up to its limit.
	DefaultMaxTokens map[protocol.Dialect]int
	// ClampsAtLimit says that the engine either serves a request as the fleet
	// would at the engine's own limit, or refuses it with a 400 before any output.
	ClampsAtLimit bool
}

// Catalog is what an engine serves.
type Catalog struct {
	Models      []protocol.Model // never empty; the first is the model itself
	MaxModelLen int
}

// Detect finds out which engine is behind the client. It fails while the engine
// is still starting.
func Detect(ctx context.Context, client *Client) (Adapter, error) {
	models, err := listModels(ctx, client)
	if err != nil {
		return nil, err
	}
	switch owner := models[0].OwnedBy; owner {
	case "vllm", "vllm-frontend-rs":
		return detectVLLM(ctx, client, models)
	default:
		return nil, fmt.Errorf("the engine's models are owned by %q, which is not a supported engine", owner)
	}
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
		return Catalog{}, errors.New("the engine does not tell its max_model_len")
	}
	catalog := Catalog{MaxModelLen: maxModelLen}
	for _, model := range list {
		catalog.Models = append(catalog.Models, protocol.Model{ID: model.ID, OwnedBy: model.OwnedBy, Root: model.Root, Parent: model.Parent})
	}
	return catalog, nil
}
