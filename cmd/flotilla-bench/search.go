package main

import (
	"context"
	"errors"
	"time"

	"flotilla/cmd/internal/bench/replay"
)

type searchCmd struct {
	loadFlags
	Rate          float64       `required:"" placeholder:"PER-SECOND" help:"Rate to start from."`
	FirstTokenP99 time.Duration `name:"first-token-p99" placeholder:"TIME" help:"Target for the p99 of first-token time."`
	EndToEndMean  time.Duration `placeholder:"TIME" help:"Target for the mean of end-to-end time."`
	Precision     float64       `default:"0.05" help:"Stop when a rate that is this share higher misses the target."`
}

func (c *searchCmd) Help() string {
	return `A run in which any request fails misses the target.

Example:

    flotilla-bench search --url http://127.0.0.1:30000 --workload no-sharing --rate 10 --first-token-p99 2s`
}

func (c *searchCmd) Validate() error {
	switch {
	case c.FirstTokenP99 <= 0 && c.EndToEndMean <= 0:
		return errors.New("give a target: --first-token-p99, --end-to-end-mean or both")
	case c.Rate <= 0 || c.Precision <= 0:
		return errors.New("--rate and --precision must be positive")
	}
	return c.check()
}

func (c *searchCmd) Run(ctx context.Context) error {
	s, err := c.sweeper(ctx)
	if err != nil {
		return err
	}
	s.Target = replay.Target{FirstTokenP99: c.FirstTokenP99, EndToEndMean: c.EndToEndMean}
	s.HighestRate, err = replay.HighestRate(c.Rate, c.Precision, func(rate float64) (bool, error) {
		result, err := s.run(ctx, rate)
		return s.Target.KeptBy(result), err
	})
	return errors.Join(err, s.finish())
}
