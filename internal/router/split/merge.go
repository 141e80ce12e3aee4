package split

import (
	"slices"

	"flotilla/internal/protocol/jsonedit"
)

// Merge joins the replies of all parts, or the usage chunks of their streams, in
// order. Workers have already given each choice its index. It returns nil if a
// part has none.
func (p *Plan) Merge(replies [][]byte) []byte {
	var choices []jsonedit.Value
	var usage jsonedit.Value
	counted, detailed := true, true
	for part, text := range replies {
		reply, err := jsonedit.Parse(text)
		if err != nil {
			return nil
		}
		choices = slices.AppendSeq(choices, reply.Get("choices").Elements())
		own := reply.Get("usage")
		counted = counted && own.IsObject()
		detailed = detailed && own.Get("completion_tokens_details") != jsonedit.Null
		// The prompt counts once, however many samples share it.
		if part%p.N > 0 {
			own = own.With("prompt_tokens", "").With("prompt_tokens_details", "")
		}
		usage = addCounts(usage, own)
	}
	// A part that was resumed may not know its share, and the sum of the others would pass for the whole.
	if !detailed {
		usage = usage.With("completion_tokens_details", jsonedit.Null)
	}
	merged, _ := jsonedit.Parse(replies[0]) // it has been parsed once
	merged.Set("choices", jsonedit.Array(choices...))
	if counted {
		prompt, _ := usage.Get("prompt_tokens").Int()
		completion, _ := usage.Get("completion_tokens").Int()
		merged.Set("usage", usage.With("total_tokens", jsonedit.Int(prompt+completion)))
	} else {
		merged.Set("usage", jsonedit.Null)
	}
	return merged.Bytes()
}

// addCounts adds two numbers, or two objects of numbers member by member.
func addCounts(sum, more jsonedit.Value) jsonedit.Value {
	if !sum.IsSet() && more != "" {
		return more
	}
	for name, value := range more.Members() {
		sum = sum.With(name, addCounts(sum.Get(name), value))
	}
	if a, ok := sum.Int(); ok {
		b, _ := more.Int()
		return jsonedit.Int(a + b)
	}
	return sum
}
