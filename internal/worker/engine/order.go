package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// What a pause does with the requests that the engine has.
const (
	ModeAbort = "abort"
	ModeWait  = "wait"
	ModeKeep  = "keep"
)

// The parts of an engine that wake up.
const (
	TagWeights = "weights"
	TagCache   = "kv_cache"
)

// ErrUnsupported is wrapped by the error of an order that the engine has no way to obey.
var ErrUnsupported = errors.New("not supported")

// Steerer is how one kind of engine is steered.
type Steerer interface {
	// Steer notes each effect as soon as the engine has confirmed it.
	Steer(ctx context.Context, order *Order) error
	// StandsStill returns what the engine says, or believed if it cannot say now.
	// The order is an empty one, to ask through.
	StandsStill(ctx context.Context, order *Order, believed bool) (bool, error)
}

// Effect is what an order has done to an engine.
type Effect int

// The effects.
const (
	Paused Effect = iota + 1
	Running
	Flushed   // its cache is empty
	Offloaded // it has given up the memory of its weights and its cache
	WeightsWoken
	CacheWoken
	// Updating is noted before a call that may change the weights, and lasts until the order ends.
	Updating
	// From Incomplete until Complete or Running, the engine is receiving weights and must not run.
	Incomplete
	Complete
)

// Keeper keeps the state of the engine that an order is for.
type Keeper interface {
	Note(...Effect)
	Paused() bool
	Asleep() bool
	// HoldMemory returns what the engine has given up, and keeps other callers waiting until release is called.
	HoldMemory() (withoutWeights, withoutCache bool, release func())
	// BeginAbort precedes a call that may end running requests, and end follows it.
	BeginAbort() (end func(turnedAway bool))
	// AwaitIdle returns when the engine has finished the requests of the fleet.
	AwaitIdle(context.Context) error
	// ReadCatalogs makes the adapter of each rank read its catalog now.
	ReadCatalogs(context.Context)
}

// Order is a control call on its way through an engine.
type Order struct {
	Keeper
	Client  *Client // with the key for control routes
	Action  protocol.Action
	Options url.Values
	Body    []byte
	// Calls are those that the engine has answered.
	Calls []protocol.EngineCall
}

// Mode is what a pause does with running requests.
func (c *Order) Mode() string { return cmp.Or(c.Options.Get("mode"), ModeAbort) }

// ClearsCache reports whether a pause empties the cache.
func (c *Order) ClearsCache() bool { return c.Options.Get("clear_cache") != "false" }

// Wakes reports whether a wake-up is for this part of the engine.
func (c *Order) Wakes(tag string) bool {
	return !c.Options.Has("tags") || slices.Contains(c.Options["tags"], tag)
}

// Field returns a member of the body, which is unset if that is no JSON object.
func (c *Order) Field(name string) jsonedit.Value {
	body, err := jsonedit.Parse(c.Body)
	if err != nil {
		return ""
	}
	return body.Get(name)
}

// WithOptions returns the path with the caller's options as its query.
func (c *Order) WithOptions(path string) string {
	if len(c.Options) == 0 {
		return path
	}
	return path + "?" + c.Options.Encode()
}

// Woken returns the effects of a wake-up.
func (c *Order) Woken() (effects []Effect) {
	if c.Wakes(TagWeights) {
		effects = append(effects, WeightsWoken)
	}
	if c.Wakes(TagCache) {
		effects = append(effects, CacheWoken)
	}
	return effects
}

// Unsupported is the error for an action that the engine lacks.
func (c *Order) Unsupported(engineName string) error {
	return fmt.Errorf("%w: the worker knows no way to make %s do %.60q", ErrUnsupported, engineName, c.Action)
}

// Get returns the reply if it is a JSON object.
func (c *Order) Get(ctx context.Context, path string) (jsonedit.Value, error) {
	return c.send(ctx, http.MethodGet, path, nil)
}

// send returns the reply if it is a JSON object, and an error unless the engine obeyed.
func (c *Order) send(ctx context.Context, method, path string, body []byte) (jsonedit.Value, error) {
	response, err := c.Client.Do(ctx, method, path, nil, body)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := readBody(ctx, response)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	status := response.StatusCode
	c.Calls = append(c.Calls, protocol.EngineCall{Path: path, Status: status, Reply: reply})
	var document jsonedit.Value
	if object, err := jsonedit.Parse(reply); err == nil {
		document = object.Value()
	}
	refusal := &StatusError{Path: path, Status: status, Body: reply}
	switch {
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed, status == http.StatusNotImplemented:
		return "", fmt.Errorf("%w: %w", ErrUnsupported, refusal)
	case status/100 != 2, document.Get("success") == "false":
		return "", refusal
	}
	return document, nil
}

// Post posts to the engine, and then notes the effects that this has had.
func (c *Order) Post(ctx context.Context, path string, body []byte, effects ...Effect) error {
	if _, err := c.send(ctx, http.MethodPost, path, body); err != nil {
		return err
	}
	c.Note(effects...)
	return nil
}

// PostAborting is Post for a call that may end the running requests, if aborts is set.
func (c *Order) PostAborting(ctx context.Context, aborts bool, path string, body []byte, effects ...Effect) error {
	if !aborts {
		return c.Post(ctx, path, body, effects...)
	}
	end := c.BeginAbort()
	err := c.Post(ctx, path, body, effects...)
	refusal, answered := errors.AsType[*StatusError](err)
	end(errors.Is(err, ErrUnsupported) || errors.Is(err, ErrKeyRefused) || answered && refusal.Status == http.StatusForbidden)
	return err
}
