package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/workload"
)

// suiteFlags choose what to run over simulated engines.
type suiteFlags struct {
	Suite     string   `default:"deploy/bench/routing.yaml" placeholder:"FILE" help:"The fleet, the workloads and their rates (${default})."`
	Peers     string   `required:"" placeholder:"DIR" help:"Where the peers are installed, as deploy/bench/peers.sh prints it."`
	Trace     string   `placeholder:"FILE" help:"Trace in Mooncake's format. Without it only the generated workloads run."`
	Workloads []string `placeholder:"NAME" help:"Only these workloads of the suite."`
	Out       string   `default:"bin/bench-routing" placeholder:"DIR" help:"Directory for results and logs (${default})."`
	Parallel  int      `default:"1" help:"Runs to have going at once."`
	Slowdown  float64  `default:"1" help:"Run the clock this many times slower than the suite says, for a host that is too busy."`
}

// open returns the suite with only the chosen scenarios, and an arena for them.
func (f *suiteFlags) open() (arena.Suite, arena.Arena, error) {
	a := arena.Arena{Programs: arena.Programs{PeersDir: f.Peers}, LogDir: filepath.Join(f.Out, "logs")}
	if f.Parallel < 1 || f.Slowdown < 1 {
		return arena.Suite{}, a, errors.New("--parallel and --slowdown must be at least 1")
	}
	if f.Parallel == 1 {
		a.Progress = terminal()
	}
	suite, err := arena.ReadSuite(f.Suite)
	if err != nil {
		return suite, a, err
	}
	if suite.Scenarios, err = f.choose(suite.Scenarios); err == nil && f.Trace != "" {
		a.Trace, err = workload.ReadTrace(f.Trace)
	}
	return suite, a, err
}

func (f *suiteFlags) choose(all []arena.Scenario) ([]arena.Scenario, error) {
	for _, name := range f.Workloads {
		if !slices.ContainsFunc(all, func(s arena.Scenario) bool { return s.Name == name }) {
			return nil, fmt.Errorf("%s has no workload %q", f.Suite, name)
		}
	}
	var chosen []arena.Scenario
	for _, s := range all {
		switch named, lacksTrace := slices.Contains(f.Workloads, s.Name), s.Source == arena.TraceSource && f.Trace == ""; {
		case named && lacksTrace:
			return nil, fmt.Errorf("workload %s needs --trace", s.Name)
		case !named && len(f.Workloads) > 0:
		case lacksTrace:
			fmt.Fprintf(os.Stderr, "Leaving out workload %s, which needs a trace.\n", s.Name)
		default:
			chosen = append(chosen, s)
		}
	}
	return chosen, nil
}

// slowed applies --slowdown. Results are looked up without it, so that it does not
// make those on the suite's own clock count as missing.
func (f *suiteFlags) slowed(t arena.Trial) arena.Trial {
	t.Scenario.Scale.Speedup /= f.Slowdown
	return t
}
