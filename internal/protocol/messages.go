package protocol

import (
	"time"

	"flotilla/internal/metrics"
)

//go:generate go tool msgp -io=false -tests=false
//msgp:limit arrays:1048576 maps:256

// State is where a worker is in its life.
//
//	starting -> ready <-> unhealthy
//	any state <-> excluded
//	any state -> draining
type State string

// The states. A router takes one that it does not know as not ready.
const (
	StateStarting  State = "starting"
	StateReady     State = "ready"
	StateUnhealthy State = "unhealthy"
	StateDraining  State = "draining"
	// StateExcluded is a worker that is held out: by a cordon, or by a router's own rule.
	StateExcluded State = "excluded"
)

// Status describes a worker and its engine.
type Status struct {
	State State `msg:"state"`
	// Cordoned says that an operator holds the worker out.
	Cordoned bool `msg:"cordoned,omitempty"`
	// Reason tells an operator why the worker is not ready.
	Reason        string `msg:"reason,omitempty"`
	Engine        string `msg:"engine,omitempty"`
	EngineVersion string `msg:"engine_version,omitempty"`
	// Models is empty until the engine has answered once. The first is the model
	// itself; aliases and adapters follow.
	Models      []Model `msg:"models,omitempty"`
	MaxModelLen int     `msg:"max_model_len,omitempty"`
	// WeightsVersion names the weights for people. Model.Weights is what tells them apart.
	WeightsVersion string `msg:"weights_version,omitempty"`
	// Routes are those that the engine has for clients. A router relays each of them.
	Routes []Route `msg:"routes,omitempty"`
	// ControlRoutes are the patterns, for IsControlRoute, of those that the engine is
	// steered by. No --allow-route opens them.
	ControlRoutes []string `msg:"control_routes,omitempty"`
	// FindsAdapters says that the engine may have adapters beyond Models, for CommandFindAdapter.
	FindsAdapters bool `msg:"finds_adapters,omitempty"`
	// ResumeGaps are the kinds of stream that the worker may be unable to continue.
	ResumeGaps []ResumeGap `msg:"resume_gaps,omitempty"`
	// KVCacheTokens is the size of the engine's cache, or 0 if it is unknown.
	KVCacheTokens int `msg:"kv_cache_tokens,omitempty"`
	// EngineID is shared by the ranks of one engine, and by no other worker.
	EngineID string `msg:"engine_id,omitempty"`
	// EngineURL is where the worker reaches its engine, without any password.
	EngineURL string `msg:"engine_url,omitempty"`
	// Paused leaves State as it is: the worker is as good as full, and requests wait for it.
	Paused Pause `msg:"paused,omitempty"`
	// Revision rises with each change to Paused and each time the engine's cache is emptied.
	Revision int `msg:"revision,omitempty"`
	// Remainder is set while the worker drains or is cordoned.
	Remainder *Remainder `msg:"remainder,omitempty"`
}

// ResumeGap tells an operator of cut streams that an engine cannot continue.
type ResumeGap struct {
	// Streams completes "It cannot resume ...".
	Streams string `msg:"streams" json:"streams"`
	// Remedy is a sentence that names the flag which would mend that, or "" if none would.
	Remedy string `msg:"remedy,omitempty" json:"remedy,omitempty"`
}

// Pause says why a healthy engine does no work. It is empty for one that does.
type Pause string

// The kinds of pause.
const (
	Paused Pause = "paused"
	Asleep Pause = "asleep" // it has given up memory too
)

// Control is a call that steers an engine. Its body follows as a message of its own.
type Control struct {
	Action Action `msg:"action"`
	// Options are encoded as the query of a URL.
	Options string `msg:"options,omitempty"`
}

// Action is what a Control asks of an engine.
type Action string

// ControlOutcome says what came of a Control.
type ControlOutcome string

// The outcomes of a Control.
const (
	ControlDone        ControlOutcome = "done"
	ControlFailed      ControlOutcome = "failed"
	ControlUnsupported ControlOutcome = "unsupported"
)

// ControlResult answers a Control.
type ControlResult struct {
	Outcome ControlOutcome `msg:"outcome"`
	Error   string         `msg:"error,omitempty"`
	// Calls are those that the worker made to its engine, in order.
	Calls []EngineCall `msg:"calls,omitempty"`
	// Revision is the least that a Status has once it shows the effect.
	Revision int `msg:"revision,omitempty"`
}

// EngineCall is a call that an engine answered.
type EngineCall struct {
	Path   string `msg:"path"`
	Status int    `msg:"status"`
	Reply  []byte `msg:"reply,omitempty"`
}

// Model is a name that clients can ask for.
type Model struct {
	ID      string `msg:"id"`
	OwnedBy string `msg:"owned_by,omitempty"`
	Root    string `msg:"root,omitempty"`
	Parent  string `msg:"parent,omitempty"` // the base model of an adapter
	// Weights is nil for an alias, and in an engine's own list.
	Weights *Weights `msg:"weights,omitempty"`
}

// Load is a worker's load as one router needs it: without that router's own
// requests, which it has booked itself. So a late report cannot hide a burst.
type Load struct {
	// Requests counts the sequences in flight for other routers, and those that
	// the engine reports beyond all routers'.
	Requests int `msg:"requests,omitempty"`
	// QueuedTokens is the prompt tokens of other routers that await their prefill.
	QueuedTokens int `msg:"queued_tokens,omitempty"`
	// QueuedPairs is the sum of their Work.PromptPairs.
	QueuedPairs int `msg:"queued_pairs,omitempty"`
	// PrefilledTokens and PrefilledPairs count what the engine has computed of those two since the link began.
	// Reports are merged, so a whole prefill may fall between two of them.
	PrefilledTokens int `msg:"prefilled_tokens,omitempty"`
	PrefilledPairs  int `msg:"prefilled_pairs,omitempty"`
	// ContextTokens is the prompt tokens, cached or not, of the sequences in Requests.
	ContextTokens int `msg:"context_tokens,omitempty"`
	// Limit is how many sequences the worker wants in flight from all routers
	// together. Further ones are better off waiting in a router. 0 is no limit.
	Limit int `msg:"limit,omitempty"`
	// TokenGap is how long each sequence has lately taken for a token, or 0 if that is unknown.
	TokenGap time.Duration `msg:"token_gap,omitempty"`
	// TokenGapIsOpen says that the sequences still await a token, so it can show only that the engine is slow.
	TokenGapIsOpen bool `msg:"token_gap_is_open,omitempty"`
	// Engine is nil if the engine reports no load.
	Engine *EngineLoad `msg:"engine,omitempty"`
}

// EngineLoad is what an engine last said of itself.
type EngineLoad struct {
	Running int      `msg:"running"`
	Waiting int      `msg:"waiting"`
	KVUsage *float64 `msg:"kv_usage,omitempty"` // 0 to 1
}

// Cache tells a router what the engine holds in its prefix cache.
type Cache struct {
	// Capacity, in tokens, is set in a snapshot, which replaces all that came before.
	Capacity int `msg:"capacity,omitempty"`
	// Entries lists the blocks that were used, for prefix.Index.Apply.
	Entries []byte `msg:"entries,omitempty"`
}

// Header is an HTTP header.
type Header struct {
	Name  string `msg:"name"`
	Value string `msg:"value"`
}

// Request opens a call. Its body follows as a message of its own.
type Request struct {
	ID      string   `msg:"id"`
	Method  string   `msg:"method"`
	Path    string   `msg:"path"`
	Query   string   `msg:"query,omitempty"`
	Headers []Header `msg:"headers,omitempty"`
	// Model is the name that the router resolved, which seeds the prefix hashes.
	Model string `msg:"model,omitempty"`
	// Owner names the API key that alone may read a response that the request stores.
	Owner string `msg:"owner,omitempty"`
	// CacheSalt comes of the client's API key, and is "" if that shares the prefix cache.
	// The engine must reuse no prefix that a request with another salt left there.
	CacheSalt string `msg:"cache_salt,omitempty"`
	// KeySalt is the CacheSalt of the key's requests that ask for none of their own.
	KeySalt string `msg:"key_salt,omitempty"`
	// SaltsInUse says that the engine may hold prefixes of other salts, even from before its worker started.
	SaltsInUse bool `msg:"salts_in_use,omitempty"`
	// OtherSalts says that some key has another salt than the client's. A route on which the
	// engine cannot keep them apart is then refused.
	OtherSalts bool `msg:"other_salts,omitempty"`
	// Limit is the fleet limit that the request was admitted under.
	Limit int `msg:"limit"`
	// Larger is set if the router knows that the worker's own limit is under Limit. The worker
	// then serves what that makes no difference to, and ends any other call with OutcomeOutgrown.
	Larger Larger `msg:"larger,omitempty"`
	// Work is what the router booked. The worker shows it to the other routers.
	Work Work `msg:"work"`
	// WantsUsage says that the client gets the final usage chunk of a stream.
	WantsUsage bool `msg:"wants_usage,omitempty"`
	// Part is set if the request is one sequence of a larger one.
	Part *Part `msg:"part,omitempty"`
	// Weights, if set, is what the answer must come from. A worker that has others declines.
	Weights *Weights `msg:"weights,omitempty"`
	// Resumable asks for a resume delta with each event.
	Resumable bool `msg:"resumable,omitempty"`
	// Resumes says that the client has part of the answer. The deltas of that
	// part follow the body, as a message of their own.
	Resumes bool `msg:"resumes,omitempty"`
}

// Larger says what the fleet's larger workers could do for an answer that reaches a small one's limit.
type Larger string

// The values of Larger.
const (
	// LargerContinues means that one could go on with a stream, as well as this worker could itself.
	LargerContinues Larger = "continues"
	// LargerRestarts means that one could only run the request from its start.
	LargerRestarts Larger = "restarts"
	// LargerAbsent means that none can take the request, so nothing is lost by trying it here.
	LargerAbsent Larger = "absent"
)

// Part says how a sequence appears in the reply that it is part of.
type Part struct {
	ReplyID string `msg:"reply_id"`
	Created int64  `msg:"created"`
	Index   int    `msg:"index"`
	// Prompt is the index of its prompt, if the client sent several.
	Prompt *int `msg:"prompt,omitempty"`
}

// Work is an estimate of the load that a request brings.
type Work struct {
	Sequences int `msg:"sequences"`
	// PromptTokens leaves out what the worker has cached, and ContextTokens does not.
	PromptTokens  int `msg:"prompt_tokens"`
	ContextTokens int `msg:"context_tokens,omitempty"`
	// PromptPairs counts, for each of PromptTokens, the tokens before it.
	PromptPairs int `msg:"prompt_pairs,omitempty"`
	// Streamed says that a first token will tell when the prompt is prefilled. If not, Prefill is the estimate.
	Streamed bool          `msg:"streamed,omitempty"`
	Prefill  time.Duration `msg:"prefill,omitempty"`
	// Suspect names a body that may kill engines. A worker is full for it while it runs another.
	Suspect string `msg:"suspect,omitempty"`
}

// Outcome says how a call ended.
type Outcome string

// The outcomes. A router takes one that it does not know as OutcomeFailed.
const (
	// OutcomeServed is a complete answer.
	OutcomeServed Outcome = "served"
	// OutcomeRefused is the client's fault: any worker would refuse the request.
	OutcomeRefused Outcome = "refused"
	// OutcomeDeclined means that the engine never got the request.
	OutcomeDeclined Outcome = "declined"
	// OutcomeFull is a worker that kept the request from its engine, whose queue
	// is long enough. The request waits in the router again.
	OutcomeFull Outcome = "full"
	// OutcomeFailed is the engine's fault, or the worker's.
	OutcomeFailed Outcome = "failed"
	// OutcomeCrashed is a failure in which the engine or the worker went down. The
	// request may be what brought it down.
	OutcomeCrashed Outcome = "crashed"
	// OutcomeBusy is an engine that has no room now. It is no fault.
	OutcomeBusy Outcome = "busy"
	// OutcomeHandedOver is a call that a draining worker cut, for another to finish.
	OutcomeHandedOver Outcome = "handed_over"
	// OutcomeUnsafe is a cut answer that this worker cannot continue without the
	// risk of corrupting it.
	OutcomeUnsafe Outcome = "unsafe"
	// OutcomeOutgrown is a call that needs a larger limit than this worker's. It is no fault.
	OutcomeOutgrown Outcome = "outgrown"
)

// End closes a call.
type End struct {
	Outcome Outcome  `msg:"outcome"`
	Status  int      `msg:"status"`
	Headers []Header `msg:"headers,omitempty"`
	// Reason is the apierror.Reason of an error of our own.
	Reason string `msg:"reason,omitempty"`
	// Length is, with OutcomeOutgrown, the least max_model_len that is of use to the call.
	Length int `msg:"length,omitempty"`
	// Body is the reply, the error, or the data of the stream event that bears the usage.
	// The engine's statistics have been moved from it to Report.
	// On the wire it follows the map as plain bytes.
	Body []byte `msg:"-"`
	// Before holds the events, in their wire form, that the client gets just before Body. They travel
	// here so that no cut can fall among the closing events of an answer.
	Before []byte `msg:"before,omitempty"`
	// Event names the stream event that Body is the data of, if it has a name.
	Event string `msg:"event,omitempty"`
	// Done says that the stream ends with [DONE].
	Done   bool            `msg:"done,omitempty"`
	Report *metrics.Report `msg:"report,omitempty"`
	// Cached lists the blocks that the answer added to the cache, for prefix.Index.Apply.
	Cached []byte `msg:"cached,omitempty"`
	// Followed asks the router to keep the stream open until the request has gone on elsewhere,
	// and to send KindLost if its client gets an error instead.
	Followed bool `msg:"followed,omitempty"`
}
