package overhead

import (
	"context"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/stub"
)

const (
	// MostForHearing is the largest fleet whose links to several routers fit two cores.
	MostForHearing = 100
	// warmUpRequests, for each worker, use up the reports that a new router is woken for.
	warmUpRequests = 20
	warmUpRate     = 400
)

// Hearing is what a request costs a fleet of several routers. Each CPU is beyond the idle one.
type Hearing struct {
	Routers int `json:"routers"`
	// ServeCPU is that of the router which serves the request, and WorkerCPU that of its worker.
	ServeCPU  time.Duration `json:"serve_cpu_ns"`
	WorkerCPU time.Duration `json:"worker_cpu_ns"`
	// HearCPU is that of each other router, if it has no requests of its own.
	HearCPU time.Duration `json:"hear_cpu_ns"`
	// BusyHearCPU is that of a router which has served as many as it hears of, and so is woken for each.
	BusyHearCPU time.Duration `json:"busy_hear_cpu_ns"`
}

// measureHearing adds routers to the fleet until it has that many.
func (f *bigFleet) measureHearing(ctx context.Context, stage *arena.Stage, routers, rounds int) ([]Hearing, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(rounds)*figureTimeout)
	defer cancel()
	for len(f.routers) < routers {
		if err := f.addRouter(ctx, stage); err != nil {
			return nil, err
		}
	}
	server, others := f.routers[0], f.routers[1:]
	warmUp := time.Duration(warmUpRequests*f.size) * time.Second / warmUpRate
	if _, err := (load{scaleRequest, warmUpRate}).offer(ctx, stub.HTTP1(server.URL), max(warmUp, routerSettles)); err != nil {
		return nil, err
	}
	serve := func() (int, error) { return offerChats(ctx, server) }
	runs, idles := make([]Hearing, rounds), make([]fleetCPU, rounds)
	for i := range runs {
		var err error
		if idles[i], err = f.watchIdle(ctx); err != nil {
			return nil, err
		}
		each, err := f.watchRequests(idles[i], serve)
		if err != nil {
			return nil, err
		}
		runs[i] = Hearing{Routers: routers, ServeCPU: each.routers[0], WorkerCPU: each.workers}
		for _, heard := range each.routers[1:] {
			runs[i].HearCPU += heard / time.Duration(len(others))
		}
	}
	// These come last, since a router that has served is woken for a while after.
	for i := range runs {
		if _, err := (load{scaleRequest, warmUpRate}).offer(ctx, stub.HTTP1(others[0].URL), busyWindow*scaleRate/warmUpRate); err != nil {
			return nil, err
		}
		each, err := f.watchRequests(idles[i], serve)
		if err != nil {
			return nil, err
		}
		runs[i].BusyHearCPU = each.routers[1]
	}
	return runs, nil
}
