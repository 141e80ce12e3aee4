package protocol

// The actions that a worker translates for its kind of engine. Any other is the name
// of a route that some kind has for updating its weights.
const (
	ActionFlushCache      Action = "flush_cache"
	ActionPause           Action = "pause"
	ActionResume          Action = "resume"
	ActionSleep           Action = "sleep"
	ActionWakeUp          Action = "wake_up"
	ActionAbort           Action = "abort"
	ActionWeightsFromDisk Action = "update_weights_from_disk"
)

// RunsModel reports whether a call to the route has to wait while an engine is paused.
func (r Route) RunsModel() bool {
	return r.Dialect != DialectStoredResponse && r.Dialect != DialectTokenize && r.Path != "/detokenize" && r.Path != "/v1/messages/count_tokens"
}
