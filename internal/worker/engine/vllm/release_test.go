package vllm

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

// keeper records what an order does to the worker's state.
type keeper struct {
	engine.Keeper
	effects []engine.Effect
	busy    error // what a wait for the running requests ends with
}

func (k *keeper) Note(effects ...engine.Effect)   { k.effects = append(k.effects, effects...) }
func (k *keeper) AwaitIdle(context.Context) error { return k.busy }
func (*keeper) BeginAbort() func(bool)            { return func(bool) {} }

// order returns how many calls the engine got for an order, and whether its cache then counts as empty.
func (r *replay) order(k *keeper, action protocol.Action, options string) (calls int, flushed bool, err error) {
	order := &engine.Order{Keeper: k, Client: r.client, Action: action}
	order.Options, _ = url.ParseQuery(options)
	err = r.adapter.Steer(r.t.Context(), order)
	return len(order.Calls), slices.Contains(k.effects, engine.Flushed), err
}

func TestAFlushIsConfirmed(t *testing.T) {
	onEveryCapture(t, func(t *testing.T, r *replay) {
		calls, flushed, err := r.order(&keeper{}, protocol.ActionFlushCache, "")
		if r.name == "0.36-python" { // the one that ran without VLLM_SERVER_DEV_MODE
			enginetest.WantEqual(t, "unsupported", !flushed && errors.Is(err, engine.ErrUnsupported), true)
		} else if calls != 1 || !flushed || err != nil {
			t.Errorf("%d calls, flushed %v: %v", calls, flushed, err)
		}
	})
}

// olderRelease is no recording. It is that of 0.32, changed where the source of 0.11.0 and 0.20.2 differs.
func olderRelease(t *testing.T, version string) *replay {
	if *recordName != "" {
		t.Skip("it needs the whole capture")
	}
	r := openCapture(t, captures[0])
	r.edit("GET /version", func(string) string { return `{"version":"` + version + `"}` })
	r.edit("GET /metrics", func(page string) string {
		return regexp.MustCompile(`kv_cache_size_tokens="\d+",`).ReplaceAllString(page, "")
	})
	r.edit("POST /reset_prefix_cache", func(string) string { return "" })
	for _, request := range []string{"/reset_prefix_cache?reset_running_requests=true", "/sleep", "/sleep?mode=wait", "/sleep?mode=keep"} {
		r.exchanges = append(r.exchanges, exchange{Request: "POST " + request, Status: 200})
	}
	return r.detect()
}

func TestAnOlderReleasesCacheSizeFollowsFromItsBlocks(t *testing.T) {
	r := olderRelease(t, "0.20.2")
	enginetest.WantEqual(t, "the label is there", strings.Contains(r.edit("GET /metrics", strings.Clone), "kv_cache_size_tokens"), false)
	enginetest.WantEqual(t, "tokens", r.adapter.Traits().KVCacheTokens, openCapture(t, captures[0]).detect().adapter.Traits().KVCacheTokens)
	enginetest.WantEqual(t, "tokens of one of two ranks", cacheTokens(map[string]string{"num_gpu_blocks": "10", "block_size": "16"}, 2), 80)
}

func TestAnOlderReleasesBare200IsNoProofOfAFlush(t *testing.T) {
	for _, c := range []struct {
		version, options, running string
		flushed                   bool
	}{
		{"0.11.0", "", "0", true},
		{"0.11.0", "", "1", false},
		{"0.11.0", "reset_running_requests=true", "1", false},
		{"0.20.2", "", "1", false},
		{"0.20.2", "reset_running_requests=true", "1", true},
	} {
		r := olderRelease(t, c.version)
		r.setGauge(runningGauge, c.running)
		if _, flushed, err := r.order(&keeper{}, protocol.ActionFlushCache, c.options); flushed != c.flushed || errors.Is(err, errCacheInUse) == c.flushed {
			t.Errorf("%+v: flushed %v, %v", c, flushed, err)
		}
	}
}

func TestAReleaseThatIgnoresASleepsModeSleepsOnlyWhenIdle(t *testing.T) {
	for _, c := range []struct {
		version, options string
		busy, want       error
	}{
		{"0.11.0", "mode=wait", nil, nil},
		{"0.11.0", "mode=wait", context.DeadlineExceeded, context.DeadlineExceeded},
		{"0.11.0", "", context.DeadlineExceeded, context.DeadlineExceeded},
		{"0.11.0", "mode=keep", nil, engine.ErrUnsupported},
		{"0.20.2", "mode=keep", context.DeadlineExceeded, nil},
		{"0.1.dev5+g1234567", "", context.DeadlineExceeded, nil},
	} {
		calls, _, err := olderRelease(t, c.version).order(&keeper{busy: c.busy}, protocol.ActionSleep, c.options)
		if !errors.Is(err, c.want) || (calls == 1) != (c.want == nil) {
			t.Errorf("%+v: %d calls, %v", c, calls, err)
		}
	}
}
