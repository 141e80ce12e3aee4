package api

import (
	"cmp"
	"net/http"
	"strings"

	"flotilla/protocol/apierror"
	"flotilla/protocol/jsonedit"
	"flotilla/router/internal/fleet"
)

type modelList struct {
	Object string       `json:"object"`
	Data   []modelEntry `json:"data"`
}

type modelEntry struct {
	ID          string  `json:"id"`
	Object      string  `json:"object"`
	Created     int64   `json:"created"`
	OwnedBy     string  `json:"owned_by"`
	Root        string  `json:"root"`
	Parent      *string `json:"parent"`
	MaxModelLen int     `json:"max_model_len"`
}

func entryFor(model *fleet.Model) modelEntry {
	entry := modelEntry{
		ID: model.ID, Object: "model", Created: model.Created.Unix(), OwnedBy: model.OwnedBy,
		Root: cmp.Or(model.Root, model.ID), MaxModelLen: model.Limit,
	}
	if model.Parent != "" {
		entry.Parent = &model.Parent
	}
	return entry
}

func (s *Server) listModels(w http.ResponseWriter, _ *http.Request) {
	list := modelList{Object: "list", Data: []modelEntry{}}
	for _, model := range s.Fleet.View().Models {
		list.Data = append(list.Data, entryFor(model))
	}
	writeJSON(w, list)
}

func (s *Server) showModel(w http.ResponseWriter, id string) {
	model, err := findModel(s.Fleet.View(), jsonedit.String(id))
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, entryFor(model))
}

// findModel resolves a request's `model` field.
func findModel(view *fleet.View, field jsonedit.Value) (*fleet.Model, *apierror.Error) {
	if field.IsSet() && !field.IsString() {
		return nil, apierror.New(http.StatusBadRequest, "`model` must be a string.").About("model")
	}
	name := field.Text()
	model := view.Model(name)
	if name == "" {
		model = view.OnlyModel()
	}
	switch {
	case model != nil:
		return model, nil
	case !view.Serving():
		// Any model may be about to arrive, and clients do not retry a 404.
		return nil, errNoWorkers
	case name == "":
		return nil, apierror.New(http.StatusBadRequest, "This fleet serves several models, so `model` must name one of: %s.", modelNames(view)).About("model")
	}
	return nil, apierror.New(http.StatusNotFound, "The model `%.200s` does not exist. Known models: %s.", name, modelNames(view)).About("model")
}

func modelNames(view *fleet.View) string {
	names := make([]string, len(view.Models))
	for i, model := range view.Models {
		names[i] = model.ID
	}
	return strings.Join(names, ", ")
}
