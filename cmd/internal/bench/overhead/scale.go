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
	// deathSettles, for each worker, is how much longer than routerSettles they do so after the end of a router.
	deathSettles = 14 * time.Millisecond
	// routerSettles is how long they do so after its start, in all.
	routerSettles = 3 * time.Second
	idleWindow    = 2 * time.Second
	busyWindow    = 3 * time.Second
	// heartbeat is that of a link.
	heartbeat = 250 * time.Millisecond
	// scaleRate leaves two cores some room beside 500 idle workers.
	scaleRate = 100
)

var scaleRequest = stub.Request{PromptSize: 16 << 10, Tokens: shortAnswer, Streamed: true, Pace: stub.Instant}

// Scale is what a lone router costs in a fleet of some size.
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
	// RequestCPU and WorkerCPU, for each request, are beyond the idle CPU.
	RequestCPU time.Duration `json:"request_cpu_ns"`
	WorkerCPU  time.Duration `json:"worker_cpu_ns"`
	// Scrape and ScrapeBytes are those of one reading of /metrics.
	Scrape      time.Duration `json:"scrape_ns"`
	ScrapeBytes int           `json:"scrape_bytes"`
}

// ScaleResults has a run for each round.
type ScaleResults struct {
	Joins   []Scale   `json:"joins"`
	Hearing []Hearing `json:"hearing"`
}

// ScalePlan says what to measure in one fleet.
type ScalePlan struct {
	Workers, Rounds int
	// Routers are the numbers of routers, rising, among which hearing is measured.
	Routers []int
}

// Measure forms a fleet around one router, and adds others for the figures of hearing. They
// are all killed. Then a lone router joins, is measured and is killed, in each round.
func (r *ScaleResults) Measure(ctx context.Context, programs arena.Programs, plan ScalePlan, log *os.File) error {
	ctx, stage := arena.NewStage(ctx, log)
	defer stage.Close()
	f := &bigFleet{size: plan.Workers, mesh: programs.NewMesh()}
	_, firstRouters := arena.NewStage(ctx, log)
	defer firstRouters.Close()
	err := f.form(ctx, stage, firstRouters)
	for i := 0; err == nil && i < len(plan.Routers); i++ {
		var runs []Hearing
		runs, err = f.measureHearing(ctx, firstRouters, plan.Routers[i], plan.Rounds)
		r.Hearing = append(r.Hearing, runs...)
	}
	firstRouters.Close()
	for i := 0; err == nil && i < plan.Rounds; i++ {
		run := Scale{Workers: f.size}
		if err = f.measureJoin(ctx, &run, log); err == nil {
			r.Joins = append(r.Joins, run)
		}
	}
	if err != nil {
		err = fmt.Errorf("%d workers: %w; see %s", f.size, errors.Join(err, context.Cause(ctx)), log.Name())
	}
	return err
}

type bigFleet struct {
	size    int
	mesh    *arena.Mesh
	routers []arena.MeshRouter
	workers arena.Meter
}

func (f *bigFleet) form(ctx context.Context, stage, firstRouter *arena.Stage) error {
	urls, err := arena.StartStubs(ctx, stage, engines)
	if err != nil {
		return err
	}
	first, err := f.mesh.StartRouter(firstRouter)
	if err != nil {
		return err
	}
	group, err := f.mesh.StartWorkers(stage, f.size, urls)
	if err != nil {
		return err
	}
	if f.workers, err = arena.NewMeter(group); err != nil {
		return err
	}
	// Asking for the list all the while would take CPU that gossip needs.
	forming := time.Duration(f.size) * gossipSettles
	for started := Wave; started < f.size; started += Wave {
		forming += RestAfterWave(started)
	}
	if err := pause(ctx, forming); err != nil {
		return err
	}
	f.routers = []arena.MeshRouter{first}
	return first.AwaitWorkers(ctx, f.size)
}

func (f *bigFleet) addRouter(ctx context.Context, stage *arena.Stage) error {
	router, err := f.mesh.StartRouter(stage)
	if err != nil {
		return err
	}
	f.routers = append(f.routers, router)
	return router.AwaitWorkers(ctx, f.size)
}

func (f *bigFleet) measureJoin(ctx context.Context, run *Scale, log *os.File) error {
	ctx, cancel := context.WithTimeout(ctx, figureTimeout)
	defer cancel()
	f.routers = nil
	if err := pause(ctx, routerSettles+time.Duration(f.size)*deathSettles); err != nil {
		return err
	}
	ctx, stage := arena.NewStage(ctx, log)
	defer stage.Close()
	start := time.Now()
	if err := f.addRouter(ctx, stage); err != nil {
		return err
	}
	run.Discovery = time.Since(start)
	usage, err := f.routers[0].Meter.Read()
	if run.DiscoveryCPU = usage.CPU; err != nil {
		return err
	}
	if err := f.measureLoad(ctx, run); err != nil {
		return err
	}
	return run.scrape(ctx, f.routers[0])
}

func (f *bigFleet) measureLoad(ctx context.Context, run *Scale) error {
	if err := pause(ctx, routerSettles); err != nil {
		return err
	}
	idle, err := f.watchIdle(ctx)
	if err != nil {
		return err
	}
	run.IdleCPU, run.WorkerIdleCPU = idle.routers[0].Seconds()/idle.took.Seconds(), idle.workers.Seconds()/idle.took.Seconds()/float64(f.size)
	each, err := f.watchRequests(idle, func() (int, error) { return offerChats(ctx, f.routers[0]) })
	if err != nil {
		return err
	}
	usage, err := f.routers[0].Meter.Read()
	run.RequestCPU, run.WorkerCPU, run.Resident = each.routers[0], each.workers, usage.Resident
	return err
}

func offerChats(ctx context.Context, router arena.MeshRouter) (requests int, err error) {
	return load{scaleRequest, scaleRate}.offer(ctx, stub.HTTP1(router.URL), busyWindow)
}

func (s *Scale) scrape(ctx context.Context, router arena.MeshRouter) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, router.AdminURL+"/metrics", nil)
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
	s.Scrape, s.ScrapeBytes = time.Since(start), len(page)

	seconds, err1 := sampleOf(page, "flotilla_pick_duration_seconds_sum")
	picks, err2 := sampleOf(page, "flotilla_pick_duration_seconds_count")
	lost, err3 := sampleOf(page, "flotilla_link_losses_total")
	if lost > 0 {
		return fmt.Errorf("%v links were lost, so this host is too small for the fleet", lost)
	}
	s.Pick = time.Duration(seconds / picks * float64(time.Second))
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

// fleetCPU is what the processes used in a while.
type fleetCPU struct {
	routers []time.Duration
	workers time.Duration
	took    time.Duration
}

func (f *bigFleet) watch(work func() error) (used fleetCPU, err error) {
	used.routers = make([]time.Duration, len(f.routers))
	// The first reading is taken from zero, and the second from the first.
	read := func(meter arena.Meter, since *time.Duration) {
		usage, failure := meter.Read()
		*since, err = usage.CPU-*since, errors.Join(err, failure)
	}
	readAll := func() {
		for i, router := range f.routers {
			read(router.Meter, &used.routers[i])
		}
		read(f.workers, &used.workers)
	}
	readAll()
	start := time.Now()
	failure := work()
	used.took = time.Since(start)
	readAll()
	return used, errors.Join(failure, err)
}

func (f *bigFleet) watchIdle(ctx context.Context) (fleetCPU, error) {
	// The news of earlier requests is still on its way for a heartbeat.
	if err := pause(ctx, heartbeat); err != nil {
		return fleetCPU{}, err
	}
	return f.watch(func() error { return pause(ctx, idleWindow) })
}

// watchRequests returns the CPU beyond idle for each of the requests that offer makes.
func (f *bigFleet) watchRequests(idle fleetCPU, offer func() (requests int, err error)) (fleetCPU, error) {
	var requests int
	busy, err := f.watch(func() (err error) {
		start := time.Now()
		if requests, err = offer(); err == nil {
			// The window takes in the last news, and a whole number of heartbeats as the idle one does.
			time.Sleep(time.Since(start).Round(heartbeat) + heartbeat - time.Since(start))
		}
		return err
	})
	if err != nil {
		return busy, err
	}
	each := func(used, usedIdle time.Duration) time.Duration {
		return (used - time.Duration(float64(usedIdle)*busy.took.Seconds()/idle.took.Seconds())) / time.Duration(requests)
	}
	for i := range busy.routers {
		busy.routers[i] = each(busy.routers[i], idle.routers[i])
	}
	busy.workers = each(busy.workers, idle.workers)
	return busy, nil
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
