package engine

import (
	"time"

	"flotilla/worker/sim/internal/model"
)

// Request asks for one sequence. The caller guarantees a prompt that is not
// empty, a positive MaxTokens, and that the two together fit the KV cache.
type Request struct {
	model.Sampling
	Task model.Task
	// Carried is output that exists already, at most MaxTokens of it. It is computed
	// with the prompt, and is the start of the first Output.
	Carried []model.Token

	Prompt    []model.Token
	CacheSalt string // only requests with equal salts share cached blocks
	LoRA      *LoRA  // nil for the model itself
	Weights   uint64 // tells apart those that compute other blocks from the same tokens

	// Keep, if set, is the name of a lease under which the blocks stay when the sequence has ended well.
	Keep string
	// Remote says that another engine has the prompt's blocks. See Job.Wanted.
	Remote bool

	MaxTokens, MinTokens int
	IgnoreEOS            bool
	Stops                []string
	KeepStop             bool // the text includes the stop string that ended it
}

// Finish is why a sequence ended, in vLLM's words; empty while it goes on.
type Finish string

// The ways a sequence ends.
const (
	Stopped Finish = "stop"
	Length  Finish = "length"
	Aborted Finish = "abort"
	Failed  Finish = "error" // its transfer did
)

// Output is what one step gave one sequence.
type Output struct {
	Index  int // of the Request in its Job
	Tokens []model.Token
	Text   string
	// Result is set on a sequence's last output.
	Result *Result
}

// Result describes a sequence that has ended.
type Result struct {
	Finish   Finish
	Stop     string // the stop string that matched, if any
	Cached   int    // prompt tokens found in the cache on first being admitted
	Received int    // prompt tokens that came from another engine
	Kept     int    // blocks under its lease

	// A time is zero if the sequence never got that far.
	Queued, Scheduled, FirstToken, LastToken time.Time

	// Drafted and Accepted have an entry for each step that verified drafts.
	Drafted, Accepted []int
}
