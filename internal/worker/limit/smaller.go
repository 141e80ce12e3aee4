package limit

import (
	"context"
	"errors"
	"fmt"

	"flotilla/internal/worker/engine"
)

// Overflow is the error of a request that needs a worker with a larger limit.
type Overflow struct {
	// Length is the least limit that is of use. It is at most the fleet's.
	Length int
	// Refusal is set if the engine would not count the prompt, which may be for its length.
	Refusal *engine.StatusError
}

func (o *Overflow) Error() string { return fmt.Sprintf("the request needs a limit of %d", o.Length) }

// Under returns the request as held to a worker's own limit, which may be a setting that its engine does not know.
func (r Request) Under(own int) Request {
	r.Limit, r.Traits.ClampsAtLimit = own, false
	return r
}

// FitSmaller is Fit for a worker whose own limit is under the fleet's. It refuses nothing, but returns an
// *Overflow unless the prompt and its whole budget fit. If mayTry is set, the prompt alone must. The budget is then
// lowered to the room that is left, and cramped says that the answer must be watched for reaching the end of that.
func (r Request) FitSmaller(ctx context.Context, count Counter, own int, mayTry bool) (cramped bool, err error) {
	switch {
	case !mayTry && r.MaxTokens(0) == r.Limit:
		return false, &Overflow{Length: r.Limit}
	case r.Under(own).FitWithoutCounting():
		return false, nil
	}
	prompt, _, err := r.longestPrompt(ctx, count)
	if engine.IsRefusal(err) {
		refusal, _ := errors.AsType[*engine.StatusError](err)
		return false, &Overflow{Length: r.Limit, Refusal: refusal}
	} else if err != nil {
		return false, err
	}
	if keep, truncates := r.truncation(); truncates {
		prompt = min(prompt, keep)
	}
	// An engine that cuts a prompt leaves room for one token, so a count that leaves no more proves nothing.
	needed, whole := prompt+2, prompt+r.MaxTokens(prompt)
	if !mayTry {
		needed = max(needed, whole)
	}
	if needed > own {
		return false, &Overflow{Length: min(needed, r.Limit)}
	}
	return whole > own, r.Under(own).Fit(ctx, func(context.Context, Request) (int, error) { return prompt, nil })
}
