package arena

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"flotilla/cmd/internal/child"
)

// Stage runs processes that start and end together.
type Stage struct {
	ctx     context.Context
	end     context.CancelCauseFunc
	log     *os.File
	running sync.WaitGroup
	closers []func()
}

// NewStage returns an empty stage whose processes print to log. The context ends
// as soon as one of them does, with that as its cause.
func NewStage(ctx context.Context, log *os.File) (context.Context, *Stage) {
	ctx, end := context.WithCancelCause(ctx)
	return ctx, &Stage{ctx: ctx, end: end, log: log}
}

// Close kills the processes: nothing that they would do on a graceful stop is measured.
func (s *Stage) Close() {
	s.end(nil)
	s.running.Wait()
	for _, closer := range s.closers {
		closer()
	}
}

// afterClose has Close call closer once the processes have ended.
func (s *Stage) afterClose(closer func()) { s.closers = append(s.closers, closer) }

// Start runs a command in a process group of its own.
func (s *Stage) Start(command ...string) (Group, error) { return s.startWith(nil, command) }

func (s *Stage) startWith(env, command []string) (Group, error) {
	process, err := child.Start(command, s.log, append(env, "RUST_LOG=warn", "NO_COLOR=1")...)
	if err != nil {
		return 0, err
	}
	s.running.Go(func() {
		select {
		case <-process.Ended():
			s.end(fmt.Errorf("%s ended (%s)", strings.Join(command[:2], " "), process.Wait()))
		case <-s.ctx.Done():
			process.Kill()
		}
	})
	return Group(process.ID()), nil
}

// bringUp starts a router and then its workers, each with the flags added, and
// returns their groups in that order once the router lists so many as ready.
func (s *Stage) bringUp(ctx context.Context, deployed deployment, ready int, flags ...string) (groups []Group, err error) {
	for _, command := range deployed.commands {
		group, err := s.Start(slices.Concat(command, flags)...)
		if err != nil {
			return nil, err
		}
		groups = append(groups, group)
		// A worker that finds no router waits before it tries again.
		if err := awaitWorkers(ctx, deployed.workerList, 0); err != nil {
			return nil, err
		}
	}
	return groups, awaitWorkers(ctx, deployed.workerList, ready)
}

// AllowMostFiles lets later children open as many files as the system allows, and
// returns how many that is. Go raises the limit for itself alone.
func AllowMostFiles() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	limit.Cur = limit.Max
	return int(min(limit.Max, math.MaxInt32)), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
