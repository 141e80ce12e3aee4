package main

import (
	"context"
	"errors"
	"slices"
)

type runCmd struct {
	loadFlags
	Rate []float64 `placeholder:"PER-SECOND" help:"Mean request rate; several make a run each. A trace keeps its own times without it."`
}

func (c *runCmd) Help() string {
	return `Requests are sent on schedule whether or not earlier ones have been answered, and times count from when each was due. Cache hits need an engine that reports them, as vLLM does with --enable-prompt-tokens-details.

Example:

    flotilla-bench run --url http://127.0.0.1:30000 --workload chat --shrink 16 --requests 200 --rate 5,10`
}

func (c *runCmd) Validate() error {
	if len(c.Rate) == 0 && c.Trace == "" || len(c.Rate) > 0 && slices.Min(c.Rate) <= 0 {
		return errors.New("--rate must be positive, and only --trace can do without it")
	}
	return c.check()
}

func (c *runCmd) Run(ctx context.Context) error {
	s, err := c.sweeper(ctx)
	if err != nil {
		return err
	}
	rates := c.Rate
	if len(rates) == 0 {
		rates = []float64{0}
	}
	for _, rate := range rates {
		if _, err = s.run(ctx, rate); err != nil {
			break
		}
	}
	return errors.Join(err, s.finish())
}
