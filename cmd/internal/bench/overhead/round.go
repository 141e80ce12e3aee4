package overhead

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"flotilla/cmd/internal/bench/arena"
	"flotilla/cmd/internal/bench/stub"
)

const (
	engines = 4
	// figureTimeout keeps a router that has hung from holding up the rest.
	figureTimeout = 2 * time.Minute
)

// Bench measures routers.
type Bench struct {
	arena.Programs
	// Nginx is that program's path.
	Nginx string
	// Window is about how long a figure of time is measured for.
	Window time.Duration
	// LogDir gets a file for each router, with what its processes last printed.
	LogDir string
	// OnSample is given each measurement, one at a time.
	OnSample func(Figure, arena.Router, Sample)

	mu sync.Mutex // held for OnSample
}

// Round measures each figure once for each router. It carries on past a router that fails.
// A peer that has started and then fails under a load is a result, and no error.
func (b *Bench) Round(ctx context.Context, figures []Figure, routers []arena.Router) (err error) {
	for _, withTLS := range []bool{false, true} {
		for _, router := range routers {
			shared := slices.DeleteFunc(slices.Clone(figures), func(f Figure) bool {
				return f.company != afterOthers || (f.wire != plainHTTP1) != withTLS || !f.Suits(router)
			})
			err = errors.Join(err, b.live(ctx, []arena.Router{router}, shared))
		}
	}
	for _, figure := range figures {
		switch figure.company {
		case fresh:
			for _, router := range routers {
				err = errors.Join(err, b.live(ctx, []arena.Router{router}, []Figure{figure}))
			}
		case abreast:
			err = errors.Join(err, b.live(ctx, routers, []Figure{figure}))
		}
	}
	return err
}

// live starts the routers, each with engines of its own, and measures them side by side.
func (b *Bench) live(ctx context.Context, routers []arena.Router, figures []Figure) error {
	if len(figures) == 0 || ctx.Err() != nil {
		return nil
	}
	failures := make([]error, len(routers))
	var measuring sync.WaitGroup
	// They start in turn, so that no two pick the same free port.
	var starting sync.Mutex
	for i, router := range routers {
		starting.Lock()
		measuring.Go(func() {
			started := sync.OnceFunc(starting.Unlock)
			defer started()
			logPath := filepath.Join(b.LogDir, string(router)+".log")
			if err := b.measure(ctx, router, figures, logPath, started); err != nil {
				failures[i] = fmt.Errorf("%s: %w; see %s", router, err, logPath)
			}
		})
	}
	measuring.Wait()
	return errors.Join(failures...)
}

func (b *Bench) measure(ctx context.Context, router arena.Router, figures []Figure, logPath string, started func()) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	t := trial{window: b.Window}
	if t.maxFiles, err = arena.AllowMostFiles(); err != nil {
		return err
	}
	ctx, stage := arena.NewStage(ctx, log)
	defer stage.Close()
	urls, err := arena.StartStubs(ctx, stage, engines)
	if err != nil {
		return err
	}
	t.engineURL = urls[0]
	if t.Stand, err = b.Raise(ctx, stage, router, b.Nginx, urls, figures[0].wire != plainHTTP1); err != nil {
		return err
	}
	started()
	t.dial = stub.HTTP1(t.URL)
	if figures[0].company == afterOthers {
		// A new process pays for the first touch of each page, which a lasting one does not.
		if err := t.warmUp(ctx); err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	for _, figure := range figures {
		limited, cancel := context.WithTimeout(ctx, figureTimeout)
		if t.dial = stub.HTTP1(t.URL); figure.wire == tlsHTTP2 {
			t.dial = stub.HTTP2(limited, t.URL)
		}
		sample, err := figure.measure(limited, t)
		cancel()
		if err != nil && router.IsPeer() && ctx.Err() == nil && !errors.Is(err, errFewFiles) {
			sample = Sample{Failure: err.Error()}
		} else if err != nil {
			return fmt.Errorf("%s: %w", figure.Name, errors.Join(err, context.Cause(ctx)))
		}
		b.mu.Lock()
		b.OnSample(figure, router, sample)
		b.mu.Unlock()
	}
	return nil
}
