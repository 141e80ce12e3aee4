package api

import (
	"cmp"
	"net/http"
	"strings"

	"flotilla/internal/router/fleet"
)

type modelList struct {
	Object string       `json:"object"`
	Data   []modelEntry `json:"data"`
}

type modelEntry struct {
	ID          string    `json:"id"`
	Object      string    `json:"object"`
	Created     int64     `json:"created"`
	OwnedBy     string    `json:"owned_by"`
	Root        string    `json:"root"`
	Parent      *string   `json:"parent"`
	MaxModelLen int       `json:"max_model_len"`
	Meta        modelMeta `json:"meta"`
}

// modelMeta repeats the limit where agents written for llama.cpp read it.
type modelMeta struct {
	Context int `json:"n_ctx"`
}

func entryFor(model *fleet.Model) modelEntry {
	entry := modelEntry{
		ID: model.ID, Object: "model", Created: model.Created.Unix(), OwnedBy: model.OwnedBy,
		Root: cmp.Or(model.Root, model.ID), MaxModelLen: model.Limit, Meta: modelMeta{model.Limit},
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
	// By this a worker knows that it has been pointed at a router, where requests would loop.
	w.Header().Set("Server", "flotilla")
	writeJSON(w, list)
}

func (s *Server) showModel(w http.ResponseWriter, r *http.Request) {
	// A model's name is often a directory, whose own slashes count.
	_, exact, _ := strings.Cut(r.URL.Path, "/models/")
	view := s.Fleet.View()
	if model := cmp.Or(view.Model(exact), view.Model(strings.Trim(exact, "/"))); model != nil {
		writeJSON(w, entryFor(model))
	} else {
		writeError(w, chatVoice{}, view.UnknownModel(exact))
	}
}
