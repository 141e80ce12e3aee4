package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Habit is a part of an engine's conversion that depends on its release, its flags or its model's template.
// No route tells it, so it is found by trial, when a request first needs it.
type Habit struct {
	Name string
	// Sample has the members of a request that shows the habit, and no other.
	Sample jsonedit.Value
	// OtherWays counts the ways that the converter knows beside its first.
	OtherWays int
}

// Ways returns the engine's way with a habit, from 0. If that is not known, the conversion is dropped.
type Ways func(*Habit) int

// Engine translates for one life of one engine.
type Engine struct {
	// Model is the name under which trials are made.
	Model string
	// OwnMembers are those that the engine has added to the API, with the same name and meaning in its chat.
	OwnMembers []string
	// Convert does what the engine's own route does, to a request of the known shape.
	Convert func(request *jsonedit.Object, way Ways) (*jsonedit.Object, error)
	// Measure returns a figure of the prompt that the engine makes of a chat or of a Messages request.
	Measure func(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error)
	// MeasuresAll says that requests of equal figures are served alike. A count of tokens cannot say that.
	MeasuresAll bool

	found sync.Map // from a *Habit to its way, or to unknown
}

const unknown = -1

// Counting returns a Measure that asks for counts of tokens.
func Counting(adapter engine.Adapter, client *engine.Client) func(context.Context, protocol.Dialect, *jsonedit.Object) (string, error) {
	return func(ctx context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error) {
		if dialect == protocol.DialectChat {
			tokens, err := adapter.CountTokens(ctx, dialect, request)
			return string(jsonedit.Int(tokens)), err
		}
		reply, err := client.Fetch(ctx, "/v1/messages/count_tokens", request.Bytes())
		return string(jsonedit.Value(reply).Get("input_tokens")), err
	}
}

// Translate is the engine's codec.Translator.
func (e *Engine) Translate(request *jsonedit.Object) (*jsonedit.Object, error) {
	if err := check(request, e.OwnMembers); err != nil {
		return nil, err
	}
	var failure error
	way := func(habit *Habit) (way int) {
		if failure == nil {
			way, failure = e.wayWith(habit)
		}
		return way
	}
	chat, err := e.Convert(request, way)
	// These come last, since their samples depend on the ways found so far.
	if anyHas(request.Get("tools"), "defer_loading") {
		way(deferredTools)
	}
	if anyHas(request.Get("messages"), "output_config") {
		way(turnEffort)
	}
	if err = cmp.Or(err, failure); err != nil {
		return nil, err
	}
	for name, value := range request.Select(e.OwnMembers...).Members() {
		chat.Set(name, cmp.Or(chat.Get(name), value))
	}
	return chat, nil
}

func anyHas(list jsonedit.Value, member string) bool {
	for element := range list.Elements() {
		if element.Get(member).IsSet() {
			return true
		}
	}
	return false
}

func (e *Engine) wayWith(habit *Habit) (int, error) {
	way, tried := e.found.Load(habit)
	if !tried {
		var err error
		if way, err = e.try(habit); err != nil {
			return 0, fmt.Errorf("the engine did not show how it converts %s: %w", habit.Name, err)
		}
		e.found.Store(habit, way)
	}
	if way == unknown {
		return 0, fmt.Errorf("it is not known how this engine converts %s", habit.Name)
	}
	return way.(int), nil
}

// knownWay returns the way that a trial has found, or else the first.
func (e *Engine) knownWay(habit *Habit) int {
	found, _ := e.found.Load(habit)
	way, _ := found.(int)
	return max(way, 0)
}

// try finds the way whose chat measures as the sample does. An error is no verdict, so the trial is made again.
func (e *Engine) try(habit *Habit) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	measure := func(dialect protocol.Dialect, request *jsonedit.Object) (string, error) {
		figure, err := e.Measure(ctx, dialect, request)
		if engine.IsRefusal(err) || errors.Is(err, engine.ErrCannotCount) {
			return "", nil
		}
		return figure, err
	}
	sample := jsonedit.NewObject()
	if err := sample.Load(habit.Sample.With("model", jsonedit.String(e.Model)).With("max_tokens", "1")); err != nil {
		return unknown, err
	}
	want, err := measure(protocol.DialectMessages, sample)
	if err != nil || want == "" {
		return unknown, err
	}
	var fitting []int
	for way := range 1 + habit.OtherWays {
		chat, err := e.Convert(sample, func(asked *Habit) int {
			if asked == habit {
				return way
			}
			return e.knownWay(asked)
		})
		if err != nil {
			continue
		}
		if got, err := measure(protocol.DialectChat, chat); err != nil {
			return unknown, err
		} else if got == want {
			fitting = append(fitting, way)
		}
	}
	if len(fitting) == 0 || len(fitting) > 1 && !e.MeasuresAll {
		return unknown, nil
	}
	return slices.Min(fitting), nil
}
