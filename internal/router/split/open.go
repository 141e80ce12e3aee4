package split

import (
	"bytes"
	"slices"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
)

// firstChunk finds the first chunk with a choice among a worker's events. It
// returns nil if there is none, and otherwise the text around the event too.
func firstChunk(events []byte) (before []byte, chunk *jsonedit.Object, after []byte) {
	for after = events; len(after) > 0; {
		before = events[:len(events)-len(after)]
		_, after, _ = bytes.Cut(after, []byte("\n\n"))
		event, _ := sse.NewReader(bytes.NewReader(events[len(before):]), len(events)).Next() // a broken event has no data
		if chunk, err := jsonedit.Parse(event.Data); err == nil && chunk.Get("choices").First() != "" {
			return before, chunk, after
		}
	}
	return nil, nil, nil
}

// HasChoice reports whether a part's events show its choice.
func HasChoice(events []byte) bool {
	_, chunk, _ := firstChunk(events)
	return chunk != nil
}

// Openers returns a chunk without output for each choice from first up to, but not including,
// end. They follow the pattern of a part's first events, of which HasChoice must be true.
func Openers(events []byte, first, end int) (openers []byte) {
	if first == end {
		return nil
	}
	_, pattern, _ := firstChunk(events)
	chunk, choice := pattern.Select("id", "object", "created", "model"), jsonedit.Value(`{"index":0,"text":""}`)
	if delta := pattern.Get("choices").First().Get("delta"); delta.IsSet() {
		role := delta.Get("role")
		if !role.IsSet() {
			role = `"assistant"`
		}
		choice = choice.With("text", "").With("delta", jsonedit.Value("").With("role", role))
	}
	choice = choice.With("logprobs", jsonedit.Null).With("finish_reason", jsonedit.Null)
	for index := first; index < end; index++ {
		chunk.Set("choices", jsonedit.Array(choice.With("index", jsonedit.Int(index))))
		openers = sse.Event{Data: chunk.Bytes()}.Append(openers)
	}
	return openers
}

// WithoutRole returns the first events of a choice that has had an opener. Clients join
// the strings of all deltas, so the role must come once.
func WithoutRole(events []byte) []byte {
	before, chunk, after := firstChunk(events)
	choice := chunk.Get("choices").First()
	if !choice.Get("delta").Get("role").IsSet() {
		return events
	}
	chunk.Set("choices", jsonedit.Array(choice.With("delta", choice.Get("delta").With("role", ""))))
	return slices.Concat(before, sse.Event{Data: chunk.Bytes()}.Append(nil), after)
}
