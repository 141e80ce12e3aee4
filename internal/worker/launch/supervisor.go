package launch

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	// maxFailedStarts is how often an engine that has never been ready may fail.
	// One that has been ready is restarted without end.
	maxFailedStarts = 3

	minBackOff, maxBackOff = 500 * time.Millisecond, 30 * time.Second
	// steadyAfter is how long an engine must serve for the back-off to start over.
	steadyAfter = time.Minute

	reportedLines = 20
)

// Observer judges the engine from outside.
type Observer interface {
	// Started announces a new process. ready is closed when it first serves, and
	// broken gives the reason if it has to be replaced.
	Started() (ready <-chan struct{}, broken <-chan error)
	// Stopped announces that the process has ended, or is about to be replaced.
	Stopped(reason string)
}

// Supervisor keeps one engine running.
type Supervisor struct {
	Plan     *Plan
	Observer Observer

	StartTimeout time.Duration // 0 for none
	StopTimeout  time.Duration // from SIGTERM to SIGKILL
	// Draining ends the restarts when it is closed.
	Draining <-chan struct{}

	Output io.Writer // for the engine's log
	Prefix string    // of each of its lines
	APIKey string    // kept out of it, like any key in the command
	Logger *slog.Logger
}

// life is what became of one start.
type life struct {
	readyAt time.Time // zero if it never served
	ending  string
	log     []string
}

func (l life) account() string {
	if len(l.log) == 0 {
		return l.ending
	}
	return l.ending + ". Its last lines:\n" + strings.Join(last(l.log, reportedLines), "\n")
}

// Run stops the engine when ctx ends, and returns once its processes are gone.
// It fails if the engine never starts.
func (s *Supervisor) Run(ctx context.Context) error {
	if s.Plan.untold {
		s.Logger.Warn("the command is not a known engine's; it has to listen on the port in $PORT, or take {port} as an argument", "port", s.Plan.port)
	}
	statistics := slices.Clone(s.Plan.statistics)
	everReady, failedStarts, backOff := false, 0, minBackOff
	for {
		life := s.live(ctx, statistics)
		select {
		case <-ctx.Done():
			return nil
		case <-s.Draining:
			return nil
		default:
		}
		if !life.readyAt.IsZero() {
			everReady = true
			if time.Since(life.readyAt) > steadyAfter {
				backOff = minBackOff
			}
		} else if accepted := s.withoutRejected(statistics, life.log); len(accepted) < len(statistics) {
			statistics = accepted
			continue
		}
		if !everReady {
			if failedStarts++; failedStarts == maxFailedStarts {
				return fmt.Errorf("gave up after %d failed starts: %s", failedStarts, life.account())
			}
			if failedStarts == maxFailedStarts-1 && len(statistics) > 0 {
				s.Logger.Warn("the last try leaves out the flags for statistics, in case they are the cause", "flags", statistics)
				statistics = nil
			}
		}
		s.Logger.Warn("restarting the engine", "reason", life.ending, "after", backOff.String())
		select {
		case <-s.Draining:
			return nil
		case <-ctx.Done():
			return nil
		case <-time.After(backOff):
			backOff = min(2*backOff, maxBackOff)
		}
	}
}

func (s *Supervisor) withoutRejected(statistics, log []string) (accepted []string) {
	for _, flag := range statistics {
		if isRejected(flag, log) {
			s.Logger.Info("the engine rejects a flag for statistics; starting it without", "flag", flag)
		} else {
			accepted = append(accepted, flag)
		}
	}
	return accepted
}

// live runs the engine once.
func (s *Supervisor) live(ctx context.Context, statistics []string) (l life) {
	// Whatever has the port would be taken for our engine.
	if conn, err := net.DialTimeout("tcp", s.Plan.hostPort(), time.Second); err == nil {
		_ = conn.Close()
		return life{ending: "another process listens on " + s.Plan.hostPort()}
	}
	args, env := s.Plan.command(statistics)
	log := &engineLog{out: s.Output, prefix: s.Prefix, secrets: append([]string{s.APIKey, s.Plan.adminKey}, s.Plan.keys...)}
	// The operator's own arguments may hold secrets that we do not know of.
	s.Logger.Info("starting the engine", "program", args[0], "engine_url", s.Plan.URL(), "added_flags", statistics)
	process, err := startProcess(args, env, log)
	if err != nil {
		return life{ending: err.Error()}
	}
	ready, broken := s.Observer.Started()
	var late <-chan time.Time
	if s.StartTimeout > 0 {
		late = time.After(s.StartTimeout)
	}
	for l.ending == "" {
		select {
		case <-ready:
			l.readyAt, ready, late = time.Now(), nil, nil
		case <-process.ended:
			l.ending = "the engine ended: " + process.ending
		case err := <-broken:
			l.ending = err.Error()
		case <-late:
			l.ending = "the engine was not ready within --start-timeout"
		case <-ctx.Done():
			l.ending = "the worker is stopping"
			s.Logger.Info("stopping the engine")
		}
	}
	if ctx.Err() == nil {
		s.Observer.Stopped(l.ending)
	}
	if !process.stop(s.StopTimeout) {
		s.Logger.Warn("the engine outlasted --stop-timeout and was killed")
	}
	l.log = log.lines
	return l
}
