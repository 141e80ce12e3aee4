package overhead

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/stub"
)

// Wave is how many workers start together.
const Wave = 4

// RestAfterWave is the pause that follows a wave. All who have started pass on its
// news, and here one host does that for them all.
func RestAfterWave(started int) time.Duration { return time.Duration(started) * 6 * time.Millisecond }

const (
	// gossipSettles, for each worker, is how long the last to start go on repeating what they have learnt.
	gossipSettles = 60 * time.Millisecond
	// deathSettles is the same for the end of a router, in all.
	deathSettles = 10 * time.Second
	// routerSettles is the same for its start.
	routerSettles = 3 * time.Second
	idleWindow    = 3 * time.Second
	busyWindow    = 6 * time.Second
	// scaleRate leaves two cores some room beside 500 idle workers.
	scaleRate = 100
	// mostWithBystander is the largest fleet whose links to two routers fit two cores.
	mostWithBystander = 300
)

// Scale is what a router costs in a fleet of some size.
type Scale struct {
	Workers int `json:"workers"`
	// Discovery is from the start of the router until it has all the workers ready.
	Discovery    time.Duration `json:"discovery_ns"`
	DiscoveryCPU time.Duration `json:"discovery_cpu_ns"`
	// IdleCPU and WorkerIdleCPU, which is that of one worker, are shares of a core.
	IdleCPU       float64 `json:"idle_cpu"`
	WorkerIdleCPU float64 `json:"worker_idle_cpu"`
	// Resident is in bytes, once the requests have been served.
	Resident int64         `json:"resident"`
	Pick     time.Duration `json:"pick_ns"`
	// RequestCPU is beyond the idle CPU. BystanderCPU is the same for another router,
	// which only hears of each request's load and cached blocks, or 0 if there is none.
	RequestCPU   time.Duration `json:"request_cpu_ns"`
	BystanderCPU time.Duration `json:"bystander_cpu_ns"`
	// Scrape and ScrapeBytes are those of one reading of /metrics.
	Scrape      time.Duration `json:"scrape_ns"`
	ScrapeBytes int           `json:"scrape_bytes"`
}

// MeasureScale forms a fleet around one router, which stays as a bystander unless the
// fleet is large. Another router then joins, is measured and is killed, that many times.
func MeasureScale(ctx context.Context, programs arena.Programs, workers, routers int, log *os.File) (runs []Scale, err error) {
	ctx, stage := arena.NewStage(ctx, log)
	defer stage.Close()
	f := &bigFleet{Scale: Scale{Workers: workers}, mesh: programs.NewMesh()}
	_, firstRouter := arena.NewStage(ctx, log)
	defer firstRouter.Close()
	if err = f.form(ctx, stage, firstRouter); !f.hasBystander() {
		firstRouter.Close()
	}
	for err == nil && len(runs) < routers {
		if err = f.measureRouter(ctx, log); err == nil {
			runs = append(runs, f.Scale)
		}
	}
	if err != nil {
		err = fmt.Errorf("%d workers: %w; see %s", workers, errors.Join(err, context.Cause(ctx)), log.Name())
	}
	return runs, err
}

type bigFleet struct {
	Scale
	mesh              *arena.Mesh
	router, bystander arena.MeshRouter
	workers           arena.Meter
}

func (f *bigFleet) hasBystander() bool { return f.Workers <= mostWithBystander }

func (f *bigFleet) form(ctx context.Context, stage, firstRouter *arena.Stage) error {
	urls, err := arena.StartStubs(ctx, stage, engines)
	if err != nil {
		return err
	}
	if f.bystander, err = f.mesh.StartRouter(firstRouter); err != nil {
		return err
	}
	group, err := f.mesh.StartWorkers(stage, f.Workers, urls)
	if err != nil {
		return err
	}
	if f.workers, err = arena.NewMeter(group); err != nil {
		return err
	}
	// Asking for the list all the while would take CPU that gossip needs.
	forming := time.Duration(f.Workers) * gossipSettles
	for started := Wave; started < f.Workers; started += Wave {
		forming += RestAfterWave(started)
	}
	if err := pause(ctx, forming); err != nil {
		return err
	}
	return f.bystander.AwaitWorkers(ctx, f.Workers)
}

func (f *bigFleet) measureRouter(ctx context.Context, log *os.File) (err error) {
	ctx, cancel := context.WithTimeout(ctx, figureTimeout)
	defer cancel()
	if err := pause(ctx, deathSettles); err != nil {
		return err
	}
	ctx, stage := arena.NewStage(ctx, log)
	defer stage.Close()
	start := time.Now()
	if f.router, err = f.mesh.StartRouter(stage); err != nil {
		return err
	}
	if err := f.router.AwaitWorkers(ctx, f.Workers); err != nil {
		return err
	}
	f.Discovery = time.Since(start)
	usage, err := f.router.Meter.Read()
	if f.DiscoveryCPU = usage.CPU; err != nil {
		return err
	}
	if err := f.measureLoad(ctx); err != nil {
		return err
	}
	return f.scrape(ctx)
}

func (f *bigFleet) measureLoad(ctx context.Context) error {
	if err := pause(ctx, routerSettles); err != nil {
		return err
	}
	idle, idleFor, err := f.watch(func() error { return pause(ctx, idleWindow) })
	if err != nil {
		return err
	}
	f.IdleCPU, f.WorkerIdleCPU = idle.router.Seconds()/idleFor.Seconds(), idle.workers.Seconds()/idleFor.Seconds()/float64(f.Workers)

	var requests int
	busy, busyFor, err := f.watch(func() (err error) {
		request := stub.Request{PromptSize: 16 << 10, Tokens: shortAnswer, Streamed: true, Pace: stub.Instant}
		requests, err = load{request, scaleRate}.offer(ctx, stub.HTTP1(f.router.URL), busyWindow)
		return err
	})
	if err != nil {
		return err
	}
	each := func(busy, idle time.Duration) time.Duration {
		return (busy - time.Duration(float64(idle)*busyFor.Seconds()/idleFor.Seconds())) / time.Duration(requests)
	}
	f.RequestCPU, f.BystanderCPU = each(busy.router, idle.router), each(busy.bystander, idle.bystander)
	usage, err := f.router.Meter.Read()
	f.Resident = usage.Resident
	return err
}

func (f *bigFleet) scrape(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.router.AdminURL+"/metrics", nil)
	if err != nil {
		return err
	}
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	f.Scrape, f.ScrapeBytes = time.Since(start), len(page)

	seconds, err1 := sampleOf(page, "flotilla_pick_duration_seconds_sum")
	picks, err2 := sampleOf(page, "flotilla_pick_duration_seconds_count")
	lost, err3 := sampleOf(page, "flotilla_link_losses_total")
	if lost > 0 {
		return fmt.Errorf("%v links were lost, so this host is too small for the fleet", lost)
	}
	f.Pick = time.Duration(seconds / picks * float64(time.Second))
	return errors.Join(err1, err2, err3)
}

// sampleOf reads a series that has no labels.
func sampleOf(page []byte, name string) (float64, error) {
	_, rest, found := bytes.Cut(page, []byte("\n"+name+" "))
	if !found {
		return 0, fmt.Errorf("/metrics has no %s", name)
	}
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return strconv.ParseFloat(string(value), 64)
}

type fleetCPU struct{ router, bystander, workers time.Duration }

// watch returns the CPU and the time that work took.
func (f *bigFleet) watch(work func() error) (used fleetCPU, took time.Duration, err error) {
	read := func() fleetCPU {
		router, err1 := f.router.Meter.Read()
		workers, err2 := f.workers.Read()
		now := fleetCPU{router: router.CPU, workers: workers.CPU}
		if err = errors.Join(err, err1, err2); f.hasBystander() {
			bystander, err3 := f.bystander.Meter.Read()
			now.bystander, err = bystander.CPU, errors.Join(err, err3)
		}
		return now
	}
	before, start := read(), time.Now()
	failure := work()
	took = time.Since(start)
	after := read()
	return fleetCPU{after.router - before.router, after.bystander - before.bystander, after.workers - before.workers}, took, errors.Join(failure, err)
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
