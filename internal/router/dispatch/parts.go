package dispatch

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/router/balance"
	"flotilla/internal/router/split"
)

const (
	// maxPartsInFlight bounds what one request has running or queued at once.
	maxPartsInFlight = 128
	// maxPartBytes bounds their bodies, each of which is a copy.
	maxPartBytes = 32 << 20
	// runningPartBytes and finishedPartBytes are about what a part takes beside its body and its reply.
	runningPartBytes  = 8 << 10
	finishedPartBytes = 512
)

// partError stops the other parts when one has not been served.
type partError struct{ end *protocol.End }

func (partError) Error() string { return "a part was not served" }

// finishedPart is what is kept of a part until all have finished.
type finishedPart struct {
	end    *protocol.End
	calls  []metrics.Call
	engine metrics.Engine
	flow   metrics.Flow
}

// family is what the samples of one prompt share.
type family struct {
	placed balance.Family
	once   sync.Once
	demand balance.Demand
}

// demandOf reads the body of only the first sample that asks: they differ in nothing but their seeds.
func (f *family) demandOf(r *run, fields *jsonedit.Object) balance.Demand {
	f.once.Do(func() {
		f.demand = r.demandOf(fields)
		f.demand.Family = &f.placed
	})
	return f.demand
}

// serveParts runs each sequence of a job as a part, and merges their ends.
func (r *run) serveParts(ctx context.Context, plan *split.Plan, sink Sink, result *Result) error {
	order := longestFirst(plan)
	atOnce, room, refusal := r.makeRoom(plan, len(plan.Body(order[0]).Bytes()))
	if refusal != nil {
		result.End = protocol.EndWith(protocol.OutcomeRefused, refusal)
		return nil
	}
	defer r.job.Hold.Shrink(room)
	finished := make([]finishedPart, plan.Parts())
	families := make([]family, plan.Parts()/plan.N)
	group, partsCtx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	gate := newGate(partsCtx, sink, atOnce, plan)
	var held atomic.Int64
	for started, index := range order {
		if partsCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			fields := plan.Body(index)
			p := r.newPart(fields.Bytes(), families[index/plan.N].demandOf(r, fields), gate.sinkFor(index))
			p.joinSplit(plan, index, gate.accepter(started))
			if started > 0 {
				p.wait.standing = sibling
			}
			end, err := p.serve(partsCtx)
			finished[index] = finishedPart{end, p.calls, p.engine, p.progress.flow}
			switch {
			case err != nil:
				return err
			case end.Outcome != protocol.OutcomeServed:
				return partError{end}
			case held.Add(int64(len(end.Body))) > protocol.MaxReply:
				return partError{protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest,
					"The reply is over the limit of %d bytes. Stream it, or send several requests.", protocol.MaxReply).Because(apierror.ReasonTooLarge))}
			}
			// The reply is kept until all have come, and then copied.
			if refusal := r.job.Hold.GrowReply(len(end.Body)); refusal != nil {
				return partError{protocol.EndWith(protocol.OutcomeRefused, refusal)}
			}
			p.accepted()
			return nil
		})
	}
	err := group.Wait()
	result.Stats.Calls, result.Flowed = nil, metrics.Usage{} // those of an earlier round served nothing
	for i, part := range finished {
		addUsage(&result.Flowed, &metrics.Usage{Prompt: part.flow.PromptTokens, Completion: part.flow.OutputTokens}, i%plan.N == 0)
		result.Stats.Calls = append(result.Stats.Calls, part.calls...)
		result.Stats.Attempts = max(result.Stats.Attempts, len(part.calls))
	}
	if failure, ok := errors.AsType[partError](err); ok {
		result.End = failure.end
		return ctx.Err()
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		r.merge(plan, finished, result)
	}
	return err
}

// makeRoom returns how many parts may run at once, and the memory that it took for
// them. When memory is short, fewer run.
func (r *run) makeRoom(plan *split.Plan, bodySize int) (atOnce, room int, refusal *apierror.Error) {
	for atOnce = max(1, min(plan.Parts(), maxPartsInFlight, maxPartBytes/bodySize)); ; atOnce /= 2 {
		room = atOnce*(bodySize+runningPartBytes) + plan.Parts()*finishedPartBytes
		if refusal = r.job.Hold.Grow(room); refusal == nil || atOnce == 1 {
			return atOnce, room, refusal
		}
	}
}

// longestFirst orders the parts so that the prompt most likely to be refused is
// tried before anything is sent, and the slowest starts soonest.
func longestFirst(plan *split.Plan) []int {
	order := make([]int, plan.Parts())
	for i := range order {
		order[i] = i
	}
	if len(plan.Prompts) > 1 {
		slices.SortStableFunc(order, func(a, b int) int { return len(plan.Prompts[b/plan.N]) - len(plan.Prompts[a/plan.N]) })
	}
	return order
}

func (r *run) merge(plan *split.Plan, finished []finishedPart, result *Result) {
	bodies := make([][]byte, len(finished))
	result.Measured, result.Usage = true, &metrics.Usage{}
	longest := 0
	for i, part := range finished {
		bodies[i] = part.end.Body
		var usage *metrics.Usage
		if part.end.Report != nil {
			usage = part.end.Report.Usage
		}
		if result.Usage = addUsage(result.Usage, usage, i%plan.N == 0); result.Usage == nil {
			continue
		}
		if longest = max(longest, usage.Completion); i%plan.N == plan.N-1 {
			r.Collector.ObservePrompt(metrics.Prompt{Engine: part.engine, Sequences: plan.N, MostTokens: longest})
			longest = 0
		}
	}
	result.End = finished[0].end
	result.End.Body = plan.Merge(bodies)
}

// joinSplit makes the part one sequence of a split job.
func (p *part) joinSplit(plan *split.Plan, index int, accepted func()) {
	job := p.job
	prefix := "cmpl-"
	if job.Route.Dialect == protocol.DialectChat {
		prefix = "chatcmpl-"
	}
	p.request.Part = &protocol.Part{
		ReplyID: prefix + cmp.Or(job.Fields.Get("request_id").Text(), job.Request.ID), Created: job.Arrival.Unix(), Index: index,
	}
	if len(plan.Prompts) > 1 {
		p.request.Part.Prompt = new(index / plan.N)
	}
	p.request.ID += "-" + strconv.Itoa(index)
	p.accepted = accepted
}
