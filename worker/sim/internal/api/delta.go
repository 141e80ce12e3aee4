package api

import (
	"encoding/json"
	"slices"
)

// delta is what a chunk of chat adds to a parsed answer.
type delta struct {
	Reasoning string          `json:"reasoning,omitempty"`
	Content   json.RawMessage `json:"content,omitempty"`
	Calls     []callDelta     `json:"tool_calls,omitempty"`
}

// callDelta is a fragment of a call, or without an index a whole one.
type callDelta struct {
	ID       string        `json:"id,omitempty"`
	Type     string        `json:"type,omitempty"`
	Index    *int          `json:"index,omitempty"`
	Function functionDelta `json:"function"`
}

type functionDelta struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments,omitempty"`
}

func (s *stream) appendDelta(b []byte, choice int, fragments []fragment) []byte {
	var d delta
	for _, f := range fragments {
		switch f.kind {
		case inReasoning:
			d.Reasoning = f.added
		case inText:
			d.Content = marshal(f.added)
		default:
			p := s.parsers[choice]
			call := callDelta{Index: new(slices.Index(p.parts[len(p.parts)-p.calls:], f.part)), Function: functionDelta{Arguments: f.added}}
			if f.opens {
				call.ID, call.Type, call.Function.Name = f.id, "function", f.name
			}
			if d.Calls = append(d.Calls, call); d.Content == nil && !s.frontend.Rust {
				d.Content = marshal(nil)
			}
		}
	}
	return append(append(b, `,"delta":`...), marshal(d)...)
}
