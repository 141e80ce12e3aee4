package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/report"
	"flotilla/cmd/internal/bench/workload"
)

type routingCmd struct {
	Suite    string `default:"deploy/bench/routing.yaml" placeholder:"FILE" help:"The fleet, the workloads and their rates (${default})."`
	Peers    string `required:"" placeholder:"DIR" help:"Where the peers are installed, as deploy/bench/peers.sh prints it."`
	Flotilla string `default:"bin/flotilla" placeholder:"FILE" help:"The flotilla binary (${default})."`
	Trace    string `placeholder:"FILE" help:"Trace in Mooncake's format. Without it only the generated workloads run."`
	Out      string `default:"bin/bench-routing" placeholder:"DIR" help:"Directory for results and logs (${default})."`

	Parts     []string       `group:"What to run" default:"usual,levels,burst,capacity" enum:"usual,levels,burst,capacity,none" help:"Any of: usual (every workload at the suite's load), levels, burst and capacity. Default: all. With none, it only reports."`
	Workloads []string       `group:"What to run" placeholder:"NAME" help:"Only these workloads of the suite."`
	Stress    []string       `group:"What to run" placeholder:"NAME" help:"The workloads for levels, burst and capacity. Default: the first that runs."`
	Levels    []float64      `group:"What to run" default:"0.5,0.85,1" help:"The loads of levels, as shares of the sustained rate (${default})."`
	Burst     float64        `group:"What to run" default:"1.75" help:"The load of a burst, which interrupts a load of 0.5 for a quarter of the requests (${default})."`
	Routers   []arena.Router `group:"What to run" placeholder:"NAME" help:"Run only these: smg, sglang-router, vllm-router, dynamo or flotilla-POLICY. Default: those that the suite lists, or the first three and the policies round_robin, least_prefill and auto; on Dynamo's engines, dynamo and auto."`
	Seeds     []uint64       `group:"What to run" default:"1,2,3" help:"Seeds to run (${default})."`
	Redo      string         `group:"What to run" default:"none" enum:"none,flagged,all" help:"Which results of the chosen workloads, routers and seeds to delete first, at every load: ${enum}."`

	Parallel int     `default:"1" help:"Runs to have sending at once."`
	Slowdown float64 `default:"1" help:"Run the clock this many times slower than the suite says, for a host that is too busy."`
}

// loadAroundBurst leaves room for a burst's queue to clear.
const loadAroundBurst = 0.5

func (c *routingCmd) Help() string {
	return `Each run gets a fresh fleet and leaves a JSON file, so the parts share their runs and an interrupted comparison resumes where it stopped. A result is kept until its workload, fleet or rate changes: after a change to Flotilla, use --redo. "--redo flagged --slowdown 2" replaces the runs that the host was too busy for. The report covers the chosen workloads and seeds, with every router and part that has results for them.

A router's capacity is the highest rate at which it keeps the workload's latency target. The best peer's is the figure for sustained_rate in the suite.

With deploy/bench/roles.yaml as the suite, the engines can transfer prompts, and there are further routers: flotilla-any, flotilla-any-slow-link, and fixed splits such as flotilla-5p3d, vllm-router-5p3d and vllm-router-5p3d-PREFILL_POLICY-DECODE_POLICY.

With deploy/bench/dynamo.yaml as the suite, the engines are Dynamo's mock ones, which deploy/bench/dynamo.sh installs. Dynamo listens on every interface, so the command then moves into a network namespace of its own, or refuses to run.

Example:

    flotilla-bench routing --peers "$(deploy/bench/peers.sh)" --workloads chat --parts usual --routers flotilla-auto --redo all`
}

func (c *routingCmd) Validate() error {
	switch {
	case c.Parallel < 1 || c.Slowdown < 1:
		return errors.New("--parallel and --slowdown must be at least 1")
	case slices.ContainsFunc(c.Levels, func(level float64) bool { return level <= 0 }):
		return errors.New("--levels must be positive")
	case c.Burst <= loadAroundBurst:
		return fmt.Errorf("--burst must be above %g, the load around it", loadAroundBurst)
	}
	return nil
}

func (c *routingCmd) Run(ctx context.Context) error {
	suite, err := arena.ReadSuite(c.Suite)
	if err != nil {
		return err
	}
	if suite.Mockers.Used() && !arena.IsRerun() {
		return arena.RerunIsolated(ctx)
	}
	if suite.Scenarios, err = c.choose(suite.Scenarios); err != nil {
		return err
	}
	a := arena.Arena{Programs: arena.Programs{Flotilla: c.Flotilla, PeersDir: c.Peers}, LogDir: filepath.Join(c.Out, "logs")}
	if c.Trace != "" {
		if a.Trace, err = workload.ReadTrace(c.Trace); err != nil {
			return err
		}
	}
	chosen, shown := c.Routers, suite.Routers()
	for _, router := range chosen {
		if err := suite.Admit(router); err != nil {
			return err
		}
	}
	if len(chosen) == 0 {
		chosen = shown
	}
	runs := newRuns(a, suite, arena.Store(filepath.Join(c.Out, "runs")), c.Parallel, c.Slowdown)
	err = c.runAll(ctx, runs, c.entrants(suite, chosen))

	for _, router := range runs.store.Routers() {
		if !slices.Contains(shown, router) {
			shown = append(shown, router)
		}
	}
	results := c.gather(runs, c.entrants(suite, shown))
	if len(results.Runs) == 0 {
		return err
	}
	fmt.Printf("\n%s\nThe report and the runs are in %s.\n", results.Markdown(), c.Out)
	return errors.Join(err, results.Save(c.Out))
}

// choose returns the scenarios to run, and fills in the default of --stress.
func (c *routingCmd) choose(all []arena.Scenario) ([]arena.Scenario, error) {
	var chosen []arena.Scenario
	var names []string
	for _, s := range all {
		switch named, lacksTrace := slices.Contains(c.Workloads, s.Name), s.Source == arena.TraceSource && c.Trace == ""; {
		case named && lacksTrace:
			return nil, fmt.Errorf("workload %s needs --trace", s.Name)
		case !named && len(c.Workloads) > 0:
		case lacksTrace:
			fmt.Fprintf(os.Stderr, "Leaving out workload %s, which needs a trace.\n", s.Name)
		default:
			chosen, names = append(chosen, s), append(names, s.Name)
		}
	}
	for _, name := range c.Workloads {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("%s has no workload %q", c.Suite, name)
		}
	}
	for _, name := range c.Stress {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--stress names %q, which is not among the workloads that run, %v", name, names)
		}
	}
	if len(c.Stress) == 0 && len(names) > 0 {
		c.Stress = names[:1]
	}
	return chosen, nil
}

// entrants are trials that still lack a load. They go seed by seed, so that a comparison
// cut short has whole seeds, and routers that are compared run close together in time.
func (c *routingCmd) entrants(suite arena.Suite, routers []arena.Router) []arena.Trial {
	var trials []arena.Trial
	for _, seed := range c.Seeds {
		for _, scenario := range suite.Scenarios {
			for _, router := range routers {
				trials = append(trials, suite.Entrant(scenario, router, seed))
			}
		}
	}
	return trials
}

// loads lists the fixed loads of the parts that are wanted, each once.
func (c *routingCmd) loads(usual float64, wanted func(part string) bool) []arena.Load {
	var loads []arena.Load
	add := func(part string, load arena.Load) {
		if wanted(part) && !slices.Contains(loads, load) {
			loads = append(loads, load)
		}
	}
	add("usual", arena.Load{Steady: usual})
	for _, level := range c.Levels {
		add("levels", arena.Load{Steady: level})
	}
	add("burst", arena.Load{Steady: loadAroundBurst, Burst: c.Burst})
	return loads
}

// runAll carries on past an entrant that fails, and returns the first such error.
func (c *routingCmd) runAll(ctx context.Context, runs *runs, entrants []arena.Trial) error {
	for _, t := range entrants {
		if err := runs.store.Forget(t, func(r arena.Record) bool { return c.Redo == "all" || c.Redo == "flagged" && len(r.Flags) > 0 }); err != nil {
			return err
		}
	}
	var all errgroup.Group
	all.SetLimit(c.Parallel + 1) // the one more is waiting for its last answers
	for _, t := range entrants {
		all.Go(func() error {
			wanted := func(part string) bool {
				return slices.Contains(c.Parts, part) && (part == "usual" || slices.Contains(c.Stress, t.Scenario.Name))
			}
			run := func(load arena.Load) (arena.Record, error) { return runs.findOrMake(ctx, t, load) }
			for _, load := range c.loads(runs.suite.Load, wanted) {
				if _, err := run(load); err != nil {
					return err
				}
			}
			if !wanted("capacity") {
				return nil
			}
			if _, err := arena.FindCapacity(run); err != nil {
				return fmt.Errorf("capacity of %s on %s: %w", t.Router, t.Scenario.Name, err)
			}
			return nil
		})
	}
	return all.Wait()
}

// gather collects what the stored runs show, whichever parts were asked for this time.
func (c *routingCmd) gather(runs *runs, entrants []arena.Trial) report.Comparison {
	results := report.Comparison{Usual: arena.Load{Steady: runs.suite.Load}}
	for _, load := range c.loads(runs.suite.Load, func(string) bool { return true }) {
		for _, t := range entrants {
			if record, err := runs.find(t, load); err == nil {
				results.Runs = append(results.Runs, record)
			}
		}
	}
	for _, t := range entrants {
		if capacity, err := arena.FindCapacity(func(load arena.Load) (arena.Record, error) { return runs.find(t, load) }); err == nil {
			results.Capacities = append(results.Capacities, capacity)
		}
	}
	return results
}
