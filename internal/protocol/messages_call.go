package protocol

import "flotilla/internal/metrics"

//go:generate go tool msgp -io=false -tests=false
//msgp:limit arrays:1048576 maps:256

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
	// ReplyModel, if set, is the name that the reply gives its model. The engine is then asked for
	// Model, whatever the body names.
	ReplyModel string `msg:"reply_model,omitempty"`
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
	// KeepsWeights says that even an answer that has not begun may be unable to move to other Weights.
	KeepsWeights bool `msg:"keeps_weights,omitempty"`
	// CountsOnly asks for no answer, but for the prompt's tokens in End.Used.
	CountsOnly bool `msg:"counts_only,omitempty"`
	// Partner, if set, computes the prompt for the call on a KindPrefill. PrefillOnly marks the call that it then gets.
	Partner     *Partner `msg:"partner,omitempty"`
	PrefillOnly bool     `msg:"prefill_only,omitempty"`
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

// Outcome says how a call ended.
type Outcome string

// The outcomes. A router takes one that it does not know as OutcomeFailed.
const (
	// OutcomeServed is a complete answer.
	OutcomeServed Outcome = "served"
	// OutcomeRefused is final: any worker would refuse the request, or an operator has ended it.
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
	// OutcomeUnpaired is a call whose Partner failed it, on an engine that cannot run it alone. It is no fault of this worker's.
	OutcomeUnpaired Outcome = "unpaired"
)

// MayPrecedeEngine reports whether a worker may end a call so without its engine having worked on it. Only output shows that it has.
func (o Outcome) MayPrecedeEngine() bool {
	return o == OutcomeDeclined || o == OutcomeFull || o == OutcomeUnsafe || o == OutcomeOutgrown
}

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
	// Used is the tokens of a call that has no Report, if its engine told them.
	Used *metrics.Usage `msg:"used,omitempty"`
	// Cached lists the blocks that the answer added to the cache, for prefix.Index.Apply.
	Cached []byte `msg:"cached,omitempty"`
	// Followed asks the router to keep the stream open until the request has gone on elsewhere,
	// and to send KindLost if its client gets an error instead.
	Followed bool `msg:"followed,omitempty"`
}
