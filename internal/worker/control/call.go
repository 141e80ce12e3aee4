package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// What a pause does with the requests that the engine has.
const (
	modeAbort = "abort"
	modeWait  = "wait"
	modeKeep  = "keep"
)

// The parts of an engine that wake up.
const (
	tagWeights = "weights"
	tagCache   = "kv_cache"
)

const idleInterval = 10 * time.Millisecond

var errUnsupported = errors.New("not supported")

// dialect is how one kind of engine is steered.
type dialect interface {
	// do notes each effect in the state as soon as the engine has confirmed it.
	do(ctx context.Context, c *call) error
	// standsStill returns what the engine says, or believed if it cannot say now.
	standsStill(ctx context.Context, c *call, believed bool) (bool, error)
}

func dialectOf(adapter engine.Adapter) dialect {
	switch adapter.Traits().Name {
	case "vllm", "vllm-rust":
		return vllm{}
	case "sglang":
		return sglang{}
	case "llamacpp":
		return llamaCpp{plain{"llama.cpp"}}
	}
	return plain{"this engine"}
}

// call is one Control on its way through an engine.
type call struct {
	*Controller
	protocol.Control
	body   []byte
	result chan *protocol.ControlResult

	options       url.Values
	resumesBefore int64
	made          []protocol.EngineCall
}

func (c *call) run(ctx context.Context, in dialect) (err error) {
	if c.options, err = url.ParseQuery(c.Options); err != nil {
		return fmt.Errorf("the options are malformed: %w", err)
	}
	if err := c.check(); err != nil {
		return err
	}
	switch c.Action {
	case protocol.ActionPause, protocol.ActionSleep:
		c.resumesBefore = c.resumes.Load()
		c.change(func(s *State) { s.pausing++ })
		defer c.change(func(s *State) { s.pausing-- })
	case protocol.ActionResume, protocol.ActionWakeUp:
		c.resumes.Add(1)
	}
	return in.do(ctx, c)
}

func (c *call) check() error {
	if c.Action == protocol.ActionResume && c.State().asleep() {
		return errors.New("the engine is asleep, and would run without its memory; wake_up resumes it")
	}
	return c.Check(c.body)
}

func (c *call) mode() string { return cmp.Or(c.options.Get("mode"), modeAbort) }

func (c *call) clearsCache() bool { return c.options.Get("clear_cache") != "false" }

// wakes reports whether a wake-up is for this part of the engine.
func (c *call) wakes(tag string) bool {
	return !c.options.Has("tags") || slices.Contains(c.options["tags"], tag)
}

// field returns a member of the body, which is unset if that is no JSON object.
func (c *call) field(name string) jsonedit.Value {
	body, err := jsonedit.Parse(c.body)
	if err != nil {
		return ""
	}
	return body.Get(name)
}

// withOptions returns the path with the caller's options as its query.
func (c *call) withOptions(path string) string {
	if len(c.options) == 0 {
		return path
	}
	return path + "?" + c.options.Encode()
}

// woken is the effect of a wake-up.
func (c *call) woken(s *State) {
	s.withoutWeights, s.withoutCache = s.withoutWeights && !c.wakes(tagWeights), s.withoutCache && !c.wakes(tagCache)
}

func (c *call) unsupported(engineName string) error {
	return fmt.Errorf("%w: the worker knows no way to make %s do %.60q", errUnsupported, engineName, c.Action)
}

// awaitIdle returns when the engine has finished the requests of the fleet. A resume
// calls the wait off, or a pause that its caller had given up on would strike later.
func (c *call) awaitIdle(ctx context.Context) error {
	for {
		switch {
		case c.resumes.Load() != c.resumesBefore:
			return errors.New("the engine was resumed before its requests had finished")
		case !c.monitor.HoldsCalls():
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(idleInterval):
		}
	}
}

func (c *call) get(ctx context.Context, path string) (jsonedit.Value, error) {
	return c.send(ctx, http.MethodGet, path, nil)
}

// send returns the reply if it is a JSON object, and an error unless the engine obeyed.
func (c *call) send(ctx context.Context, method, path string, body []byte) (jsonedit.Value, error) {
	response, err := c.client.Do(ctx, method, path, nil, body)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := engine.ReadBody(response)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	status := response.StatusCode
	c.made = append(c.made, protocol.EngineCall{Path: path, Status: status, Reply: reply})
	var document jsonedit.Value
	if object, err := jsonedit.Parse(reply); err == nil {
		document = object.Value()
	}
	refusal := &engine.StatusError{Path: path, Status: status, Body: reply}
	switch {
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed, status == http.StatusNotImplemented:
		return "", fmt.Errorf("%w: %w", errUnsupported, refusal)
	case status/100 != 2, document.Get("success") == "false":
		return "", refusal
	}
	return document, nil
}

// order posts to the engine, and then notes the effects that this has had.
func (c *call) order(ctx context.Context, path string, body []byte, effects ...func(*State)) error {
	if _, err := c.send(ctx, http.MethodPost, path, body); err != nil {
		return err
	}
	c.change(effects...)
	return nil
}
