package engine

// maxHeld bounds the events that Hold reads. No stream has as many before its first token.
const maxHeld = 64

// Hold reads an answer up to the first event that is wanted, and returns a call that still gives every event.
// The error is that which the call will give after them, if it has ended before.
func Hold(answer Call, wanted func(*Event) bool) (Call, error) {
	h := &held{Call: answer}
	for {
		var event *Event
		if event, h.err = answer.Next(); h.err != nil {
			return h, h.err
		}
		if wanted(event) || len(h.events) == maxHeld {
			h.events = append(h.events, event) // it stays valid until the answer is read again
			return h, nil
		}
		h.events = append(h.events, event.Clone())
	}
}

type held struct {
	Call
	events []*Event
	err    error
}

func (h *held) Next() (*Event, error) {
	switch {
	case len(h.events) > 0:
		event := h.events[0]
		h.events[0], h.events = nil, h.events[1:]
		return event, nil
	case h.err != nil:
		return nil, h.err
	}
	return h.Call.Next()
}
