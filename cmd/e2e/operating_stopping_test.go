package e2e

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// holdAnswers starts a stream and a request that is not streamed, which the engine holds in mid-answer.
func holdAnswers(t *testing.T, r *router, e *engine) (streamed *stream, whole *rawClient) {
	e.inject(`{"hold_after_tokens":3}`)
	streamed, whole = openStream(t, r.api+chatPath, chat("hi", `"stream":true,"max_tokens":20,"ignore_eos":true`)), r.dial(rawChat())
	e.awaitStat("running", 2)
	return streamed, whole
}

func TestAStoppingRouterLetsLongAnswersFinish(t *testing.T) {
	t.Parallel()
	e := startEngine(t, sim.Config{Instant: true})
	r := startRouter(t, "--worker-urls", e.url)
	r.awaitServing(1)
	streamed, whole := holdAnswers(t, r, e)
	r.signal(syscall.SIGTERM)
	await(t, func() error { return differs("a new request's status", r.post(chatPath, "not JSON").status, 503) })
	time.Sleep(31 * time.Second) // longer than any of the waits that go with stopping, and than a usual grace period
	e.inject(`{}`)
	expect(t, "the stream's finish", streamed.rest().finish(), "length")
	expect(t, "the other's finish", whole.reply().ok(t).finish(), "length")
	expect(t, "exit code", r.awaitExit(), 0)
}

func TestWhatOutlastsARoutersDrainTimeoutGetsAnError(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"0s", "200ms"} {
		r := startRouter(t, "--config", writeFile(t, filepath.Join(t.TempDir(), "router.yaml"), "drain-timeout: "+timeout))
		e := r.addEngine("a", sim.Config{Instant: true})
		uploading := r.dial(head(chatPath, 100, "Expect: 100-continue"))
		expect(t, "the upload may start", uploading.reply().status, http.StatusContinue)
		streamed, whole := holdAnswers(t, r, e)
		r.stop()
		for _, got := range []reply{streamed.rest(), whole.reply(), uploading.reply()} {
			expectIn(t, got.get("error.message").Str, "did not finish within its --drain-timeout")
			expect(t, "the error's code", got.get("error.code").Int(), 503)
			expect(t, "it seems finished", strings.Contains(got.body, "[DONE]") || got.status == 200 && !got.streamed(), false)
		}
		e.awaitStat("running", 0)
	}
}

func TestARoutersDrainTimeoutAlsoBoundsTheWorkersInsideIt(t *testing.T) {
	t.Parallel()
	e := startEngine(t, sim.Config{Instant: true})
	host := startRouter(t, "--worker-urls", e.url, "--drain-timeout", "100ms")
	peer := host.startPeer("--no-worker-timeout", "100ms")
	peer.awaitServing(1)
	streamed, _ := holdAnswers(t, peer, e)
	host.stop()
	expect(t, "the stream ends in an error", streamed.rest().get("error").Exists(), true)
}

func TestASecondSignalStopsARouterAtOnceAndNothingSeemsFinished(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	streamed, whole := holdAnswers(t, r, r.addEngine("a", sim.Config{Instant: true}))
	r.signal(syscall.SIGTERM)
	r.awaitLog("draining")
	r.signal(syscall.SIGTERM)
	expect(t, "exit code", r.awaitExit(), 128+int(syscall.SIGTERM))
	_, err := io.ReadAll(streamed.lines)
	expect(t, "the stream's end", err, io.ErrUnexpectedEOF)
	_, err = whole.replies.Peek(1)
	expect(t, "the other's answer", err, io.EOF)
}

func TestADrainTimeoutCannotBeNegative(t *testing.T) {
	t.Parallel()
	p := start(t, "router", "--drain-timeout=-1s", "--port", "0", "--admin-port", "0", "--gossip-port", "0")
	expect(t, "exit code", p.awaitExit(), 2)
	expectIn(t, p.log(), "--drain-timeout cannot be negative")
}
