package fleet

import (
	"net/http"
	"slices"
	"strings"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

// Resolve finds the model that a request's `model` field means. While the fleet
// serves nothing it may return neither a model nor an error, because any model
// may be about to arrive.
func (v *View) Resolve(field jsonedit.Value) (*Model, *apierror.Error) {
	if field.IsSet() && !field.IsString() {
		return nil, apierror.New(http.StatusBadRequest, "`model` must be a string.").About("model")
	}
	name := field.Text()
	model := v.Model(name)
	if name == "" {
		model = v.onlyModel()
	}
	switch {
	case model != nil, !slices.ContainsFunc(v.Workers, (*Worker).bindsLimit):
		return model, nil
	case name == "":
		return nil, apierror.New(http.StatusBadRequest, "This fleet serves several models, so `model` must name one of: %s.", v.modelNames()).About("model")
	}
	return nil, v.UnknownModel(name)
}

// UnknownModel is the refusal of a name that is not in the view.
func (v *View) UnknownModel(name string) *apierror.Error {
	return apierror.New(http.StatusNotFound, "The model `%.200s` does not exist. Known models: %s.", name, v.modelNames()).
		About("model").Because(apierror.ReasonUnknownModel)
}

// onlyModel returns the fleet's base model if there is just one, or nil.
func (v *View) onlyModel() *Model {
	var only *Model
	for _, worker := range v.Workers {
		if !worker.bindsLimit() {
			continue
		}
		if model := v.byID[worker.BaseModel()]; only == nil {
			only = model
		} else if model != only {
			return nil
		}
	}
	return only
}

func (v *View) modelNames() string {
	names := make([]string, len(v.Models))
	for i, model := range v.Models {
		names[i] = model.ID
	}
	return strings.Join(names, ", ")
}
