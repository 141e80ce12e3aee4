package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/overhead"
	"flotilla/cmd/internal/bench/report"
)

type overheadCmd struct {
	Flotilla string         `default:"bin/flotilla" placeholder:"FILE" help:"The flotilla binary (${default})."`
	Peers    string         `placeholder:"DIR" help:"Where the peers are installed, as deploy/bench/peers.sh prints it."`
	Nginx    string         `default:"nginx" placeholder:"FILE" help:"The nginx binary, as deploy/bench/nginx.sh prints it."`
	Routers  []arena.Router `placeholder:"NAME" help:"Only these of nginx, smg, sglang-router, vllm-router, flotilla and flotilla+secret."`
	Figures  []string       `placeholder:"NAME" help:"Only these of the figures above."`
	Rounds   int            `default:"3" help:"How often each figure of time is measured. Memory is measured once."`
	Window   time.Duration  `default:"1s" help:"About how long each measurement of time lasts."`
	Out      string         `default:"bin/bench-overhead" placeholder:"DIR" help:"Directory for results and logs (${default})."`
}

func (c *overheadCmd) Help() string {
	help := "Each router stands in front of four stub engines, and every answer is checked. It needs Linux. " +
		"New results replace those of the same router and figure, and the others are kept.\n\nFigures:\n\n"
	for _, figure := range overhead.Figures() {
		help += fmt.Sprintf("    %-15s %s\n", figure.Name, figure.Title)
	}
	return help + "\nExample:\n\n    flotilla-bench overhead --routers flotilla --figures chunk --rounds 1"
}

func (c *overheadCmd) Run(ctx context.Context) error {
	figures, err1 := pick("--figures", overhead.Figures(), c.Figures, func(f overhead.Figure) string { return f.Name })
	routers, err2 := pick("--routers", overhead.Routers(), c.Routers, func(r arena.Router) arena.Router { return r })
	switch err := errors.Join(err1, err2); {
	case err != nil:
		return err
	case c.Peers == "" && slices.ContainsFunc(routers, arena.Router.IsPeer):
		return errors.New(`give --peers "$(deploy/bench/peers.sh)", or leave the peers out with --routers`)
	case c.Rounds < 0 || c.Window < 100*time.Millisecond:
		return errors.New("--rounds cannot be negative, and --window must be at least 100ms")
	}
	path := filepath.Join(c.Out, "overhead.json")
	results, err := overhead.ReadResults(path)
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	bench := &overhead.Bench{
		Programs: arena.Programs{Flotilla: c.Flotilla, PeersDir: c.Peers}, Nginx: c.Nginx, Window: c.Window, LogDir: filepath.Join(c.Out, "logs"),
		OnSample: func(figure overhead.Figure, router arena.Router, sample overhead.Sample) {
			fmt.Fprintf(os.Stderr, "%-15s %-15s %s\n", router, figure.Name, cmp.Or(sample.Failure, fmt.Sprintf("%9.1f %s", sample.Router, figure.Unit)))
			results.Add(figure, router, sample)
		},
	}
	if err := os.MkdirAll(bench.LogDir, 0o755); err != nil {
		return err
	}
	due := slices.Clone(figures)
	for round := range c.Rounds {
		if round == 0 {
			results.Forget(figures, routers)
		}
		err = errors.Join(err, bench.Round(ctx, due, routers))
		due = slices.DeleteFunc(due, overhead.Figure.Steady)
	}
	table := report.Overhead(results)
	fmt.Printf("\n%s\nThe tables, the plot and the samples are in %s.\n", table.Markdown(figures), c.Out)
	return errors.Join(err, results.Write(path), table.SavePlot(filepath.Join(c.Out, "overhead.svg")),
		os.WriteFile(filepath.Join(c.Out, "overhead.md"), []byte(table.Markdown(overhead.Figures())), 0o644))
}

// pick returns the named items in their own order, or all if none is named.
func pick[Item any, Name comparable](flag string, all []Item, names []Name, nameOf func(Item) Name) ([]Item, error) {
	for _, name := range names {
		if !slices.ContainsFunc(all, func(item Item) bool { return nameOf(item) == name }) {
			return nil, fmt.Errorf("%s has no choice %v; --help lists them", flag, name)
		}
	}
	return slices.DeleteFunc(all, func(item Item) bool { return len(names) > 0 && !slices.Contains(names, nameOf(item)) }), nil
}
