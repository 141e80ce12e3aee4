package vllm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

var errDoubted = errors.New("its prefix cache may hold blocks that were fetched too late")

// readsCacheOnce reports whether a client's request has done with the prefix cache by its first output.
// Only such a one can be guarded. Any other stays outside the epochs, where nothing is ever fetched.
func readsCacheOnce(request engine.Request) bool {
	body, dialect := request.JSON, request.Route.Dialect
	if !request.ForClient || body == nil || !dialect.Generates() {
		return false
	}
	if salt := body.Get("cache_salt"); salt.IsSet() && salt.Text() == "" { // the engine refuses it
		return false
	}
	for _, options := range []jsonedit.Value{body.Get("n"), body.Get("best_of"), body.Get("sampling_params").Get("n")} {
		if n, _ := options.Int(); n > 1 {
			return false
		}
	}
	if dialect == protocol.DialectResponses {
		for tool := range body.Get("tools").Elements() {
			if kind := tool.Get("type").Text(); kind != "function" && kind != "custom" && kind != "namespace" {
				return false // the engine may run it, and then begin another turn
			}
		}
	}
	return protocol.CountPrompts(dialect, body) <= 1 && engine.FirstOn(body, "use_beam_search", "background") == ""
}

// sendGuarded runs a request in the current epoch, and again outside it if that is doubted before the first output.
func (v *adapter) sendGuarded(ctx context.Context, request engine.Request) (engine.Call, error) {
	switch answer, err := v.begin(ctx, v.connector.epochs.current(), request); {
	case errors.Is(err, errDoubted):
		return send(ctx, v.client, request, v.saltsCohereEmbed)
	case err != nil:
		return nil, err
	default:
		return answer, nil
	}
}

// begun is an answer that the engine is known to have begun from a sound cache.
type begun struct {
	engine.Call
	cancel func()
	// failed says that it holds an error in place of any output, and broken that it has ended without either.
	failed, broken bool
}

func (b *begun) Close() {
	b.Call.Close()
	b.cancel()
}

// begin returns once the request has its first output, or with errDoubted.
func (v *adapter) begin(ctx context.Context, e *epoch, request engine.Request) (*begun, error) {
	request.CacheSalt = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q", e.salt, request.CacheSalt, request.JSON.Get("cache_salt").Text())))
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(e.doubted, cancel)
	doubt := v.connector.doubtOfStream(e)
	answer, err := send(ctx, v.client, request, v.saltsCohereEmbed)
	b := &begun{cancel: cancel}
	if err == nil {
		streamed := answer.Head().Streamed
		var ended error
		b.Call, ended = engine.Hold(answer, func(event *engine.Event) bool {
			b.failed = event.JSON != nil && event.JSON.Get("error").IsSet()
			return !streamed || b.failed || showsPrefill(request.Route.Dialect, event)
		})
		if b.broken = ended != nil && !errors.Is(ended, io.EOF); streamed {
			b.Call = engine.Vouch(ctx, b.Call, doubt)
		}
	}
	if stop(); !e.isSound(time.Now()) {
		err = errDoubted
	}
	if err == nil {
		return b, nil
	}
	if cancel(); answer != nil {
		answer.Close()
	}
	return nil, err
}

// showsPrefill reports whether an event of a stream can only come after the engine has had the prompt's whole cache.
func showsPrefill(dialect protocol.Dialect, event *engine.Event) bool {
	if event.JSON == nil {
		return true // the stream is over
	}
	if !dialect.Chunked() {
		kind := event.JSON.Get("type").Text()
		return strings.HasSuffix(kind, "delta") || kind == "response.completed" || kind == "response.incomplete"
	}
	for name, value := range event.JSON.Get("choices").First().Members() {
		switch name {
		case "token_ids", "text", "finish_reason":
			if !value.IsEmpty() {
				return true
			}
		case "delta":
			for name, value := range value.Members() {
				if name != "role" && !value.IsEmpty() {
					return true
				}
			}
		}
	}
	return false
}
