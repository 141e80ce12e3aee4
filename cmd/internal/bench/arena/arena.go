package arena

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/workload"
)

// requestTimeout is at full size. It is far above any target, and only keeps a
// router that has hung from holding up the rest.
const requestTimeout = 20 * time.Minute

// Arena runs trials. Each has ports of its own, so several may run at once.
type Arena struct {
	Programs
	// Trace is needed only by scenarios whose source is TraceSource.
	Trace workload.Trace
	// LogDir gets a file for each trial, with what its processes printed.
	LogDir string
}

// Run starts a fleet and a router, plays the workload, and stops them all.
// It calls arrived, if not nil, once the last session has started.
func (a Arena) Run(ctx context.Context, t Trial, arrived func()) (replay.Result, error) {
	makePlan := a.Trace.EvenPlan
	if t.Scenario.Source != TraceSource {
		makePlan = workload.Shapes()[t.Scenario.Source].Plan
	}
	plan, err := makePlan(workload.Options{Requests: t.Scenario.Requests, Rate: t.Rate(), Seed: t.Seed, Scale: t.Scenario.Scale})
	if err != nil {
		return replay.Result{}, fmt.Errorf("%s: %w", t, err)
	}
	if err := os.MkdirAll(a.LogDir, 0o755); err != nil {
		return replay.Result{}, err
	}
	log, err := os.Create(filepath.Join(a.LogDir, t.String()+".log"))
	if err != nil {
		return replay.Result{}, err
	}
	defer log.Close()
	result, err := a.play(ctx, t, t.Load.withBurst(plan), log, arrived)
	if err != nil {
		return replay.Result{}, fmt.Errorf("%s: %w; see %s", t, err, log.Name())
	}
	return result, nil
}

func (a Arena) play(ctx context.Context, t Trial, plan workload.Plan, log *os.File, arrived func()) (replay.Result, error) {
	ctx, stage := NewStage(ctx, log)
	defer stage.Close()
	url, simulators, err := a.raise(ctx, stage, t)
	if err != nil {
		return replay.Result{}, err
	}
	server := replay.Server{
		URL: url, Model: model, Timeout: time.Duration(float64(requestTimeout) / t.Scenario.Scale.Speedup),
		// sglang-router has that stall, and the faster clock would magnify it.
		FreshConnections: true,
		// No shim can stand between Dynamo's router and its engines, so it alone is told the answers' lengths.
		ExactMaxTokens: t.Router == Dynamo,
	}
	result, err := replay.Run(ctx, server, plan, replay.Options{WarmUp: t.Scenario.WarmUp, CutOff: true, PairedTokens: t.Fleet.Link.Used(), Arrived: arrived})
	if err != nil {
		return replay.Result{}, context.Cause(ctx)
	}
	if !t.Mockers.Used() {
		result.Preemptions = new(simulators.total("preemptions"))
	}
	if t.Fleet.Link.Used() {
		result.Split = new(float64(simulators.total("transfers")) / float64(result.Sent))
		result.BadTransfers = simulators.total("wrong_transfers") + simulators.total("failed_transfers")
	}
	return result, nil
}

// raise starts the trial's engines and router, and returns the router's URL once it is ready.
func (a Arena) raise(ctx context.Context, stage *Stage, t Trial) (url string, e *engines, err error) {
	e = &engines{}
	switch {
	case t.Router == Dynamo:
		url, err = a.raiseDynamo(ctx, stage, t)
		return url, e, err
	case t.Mockers.Used():
		e.urls, err = a.startMockers(ctx, stage, t)
	default:
		if t.Router == AnyRoleOnSlowLink {
			t.Fleet.Link.Gigabits /= slowLinkFactor
		}
		e, err = startEngines(t.Fleet, t.Scenario, t.Seed)
	}
	if err != nil {
		return "", nil, err
	}
	stage.afterClose(e.stop)
	deployed, err := a.deploy(t.Router, e.urls, t.Scenario.Scale.Speedup)
	if err != nil {
		return "", nil, err
	}
	_, err = stage.bringUp(ctx, deployed, len(e.urls))
	return deployed.api, e, err
}
