package llamacpp

import (
	"math"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Stateful lets penalties and DRY pass, since the server feeds them the prompt. Its other samplers with
// a memory learn only from the tokens that they draw.
func (l *adapter) Stateful(_ protocol.Dialect, request *jsonedit.Object, _ string) string {
	setting := func(name string) jsonedit.Value {
		if value := request.Get(name); value.IsSet() {
			return value
		}
		return l.settings().all.Get(name)
	}
	seed, hasSeed := setting("seed").Int()
	switch samplers := setting("samplers"); {
	case engine.Count(request.Get("n_cmpl")) > 1: // its own name for n
		return "n_cmpl"
	case engine.IsOn(setting("grammar")):
		return "grammar"
	case engine.IsOn(setting("mirostat")):
		return "mirostat"
	case strings.Contains(string(samplers), "adaptive"), strings.Contains(samplers.Text(), "a"): // a string has a letter for each
		return "adaptive_p"
	case hasSeed && seed != -1 && seed != math.MaxUint32 && engine.IsOn(setting("temperature")) && setting("top_k") != "1":
		return "seed"
	}
	for _, limit := range []string{"n_indent", "t_max_predict_ms"} {
		if value, _ := request.Get(limit).Int(); value > 0 {
			return limit
		}
	}
	return engine.FirstOn(request, "json_schema")
}

func readConstraint(request *jsonedit.Object) engine.Constraint {
	return engine.Constraint{Schema: request.Get("json_schema")}
}

func (*adapter) SetPromptIDs(protocol.Dialect, *jsonedit.Object, jsonedit.Value) error {
	return engine.ErrTakesNoIDs
}
