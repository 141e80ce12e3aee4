package relay

import (
	"net/http"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

// watchAborts precedes each call to the engine. Only some dialects are sure to tell of an abort: SGLang
// ends an aborted message with `end_turn` and Ollama's chat with `stop`, and vLLM 0.32 returns half a transcript.
func (c *Call) watchAborts() {
	dialect := c.Route.Dialect
	tells := dialect.Chunked() || dialect == protocol.DialectResponses || dialect == protocol.DialectSGLangGenerate
	if !tells && c.Route.RunsModel() && c.WatchAborts != nil {
		c.abortCame = c.WatchAborts()
	}
}

// mayBeCut reports an answer that an abort may have cut, with nothing in it to show that.
func (c *Call) mayBeCut() bool { return c.abortCame != nil && c.abortCame() }

// aborted is a refusal, so that no router runs again what an operator has ended.
func aborted() *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusServiceUnavailable,
		"The engine's requests were aborted while this one ran, so its answer may not be whole. Send it again."))
}

// callsItFinished reports the event with which a message, or a stream of Ollama's, says why it has ended.
func callsItFinished(event *jsonedit.Object) bool {
	return event.Get("type") == `"message_delta"` || event.Get("done").Bool()
}
