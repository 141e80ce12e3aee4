package history

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

// sameCut is how many seconds apart streams may be cut and yet count as one event.
const sameCut = 2

// Kind says what an Event is.
type Kind string

// The kinds of event.
const (
	KindJoined  Kind = "joined"
	KindLeft    Kind = "left"
	KindState   Kind = "state"
	KindLimit   Kind = "limit"
	KindResumed Kind = "resumed"
)

// Event is a change of the fleet, or streams that outlived their worker.
type Event struct {
	Number int  `json:"number"`
	Time   Time `json:"time"`
	Kind   Kind `json:"kind"`
	// Worker is whom it happened to. For a limit it is who sets it, or "" for the router.
	Worker  string         `json:"worker,omitempty"`
	State   protocol.State `json:"state,omitempty"`
	Reason  string         `json:"reason,omitempty"`
	Model   string         `json:"model,omitempty"`
	Limit   int            `json:"max_model_len,omitempty"`
	Streams int            `json:"streams,omitempty"`
}

// Events returns the last events, newest first.
func (r *Recorder) Events() []Event {
	r.mu.Lock()
	events := r.events.oldestFirst()
	r.mu.Unlock()
	// A resume is known when its stream ends, and belongs where it was cut.
	slices.SortFunc(events, func(a, b Event) int { return cmp.Or(cmp.Compare(b.Time, a.Time), b.Number-a.Number) })
	return events
}

// Follow must be given each view of the fleet, one at a time.
func (r *Recorder) Follow(view *fleet.View) {
	events, now := changes(r.view, view), TimeOf(time.Now())
	if r.view = view; len(events) == 0 {
		return
	}
	names := make(map[string]bool, len(view.Workers))
	for _, worker := range view.Workers {
		names[worker.Name] = true
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.tallies, func(name string, _ *tally) bool { return !names[name] })
	for _, event := range events {
		event.Time = now
		if r.note(event); event.Kind == KindJoined {
			r.tallies[event.Worker] = &tally{}
		}
	}
}

// changes tells how one view differs from the last.
func changes(last, next *fleet.View) (events []Event) {
	before, after := lives(last), lives(next)
	for _, worker := range last.Workers {
		if after[worker.StartID] == nil {
			events = append(events, Event{Kind: KindLeft, Worker: worker.Name})
		}
	}
	for _, worker := range next.Workers {
		was := protocol.StateStarting
		if known := before[worker.StartID]; known != nil {
			was = known.State
		} else {
			events = append(events, Event{Kind: KindJoined, Worker: worker.Name})
		}
		if worker.State != was {
			events = append(events, Event{Kind: KindState, Worker: worker.Name, State: worker.State, Reason: fmt.Sprintf("%.300s", worker.Reason)})
		}
	}
	for _, model := range next.Models {
		// An adapter has the limit of its base.
		if known := last.Model(model.ID); known != nil && known.Limit != model.Limit && model.Parent == "" {
			events = append(events, Event{Kind: KindLimit, Worker: model.LimitedBy, Model: model.ID, Limit: model.Limit})
		}
	}
	return events
}

// lives returns a view's workers by start id.
func lives(view *fleet.View) map[string]*fleet.Worker {
	workers := make(map[string]*fleet.Worker, len(view.Workers))
	for _, worker := range view.Workers {
		workers[worker.StartID] = worker
	}
	return workers
}

// noteResume runs under the lock. One death cuts many streams, which must not
// push all other events out.
func (r *Recorder) noteResume(worker string, cut Time) {
	kept := r.events.kept()
	for i := range kept {
		if event := &kept[i]; event.Kind == KindResumed && event.Worker == worker && math.Abs(float64(event.Time-cut)) <= sameCut {
			event.Streams++
			return
		}
	}
	r.note(Event{Time: cut, Kind: KindResumed, Worker: worker, Streams: 1})
}

// note runs under the lock.
func (r *Recorder) note(event Event) {
	event.Number = r.events.added + 1
	r.events.add(event)
}
