// Package reload keeps a value in step with the files that it is read from.
package reload

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const interval = time.Second

// Files is a value and its source. It goes by content rather than by times or
// notifications, which miss a swapped symbolic link and a network file system.
type Files[T any] struct {
	paths   []string
	parse   func(contents [][]byte) (*T, error)
	current atomic.Pointer[T]
	seen    [][]byte // the contents last parsed, well or not
}

// Open reads the files once. parse gets their contents in the order of paths.
func Open[T any](parse func(contents [][]byte) (*T, error), paths ...string) (*Files[T], error) {
	f := &Files[T]{paths: paths, parse: parse}
	_, err := f.refresh()
	return f, err
}

// Current returns the last value that was good. It is safe for concurrent use.
func (f *Files[T]) Current() *T { return f.current.Load() }

// Follow reads the files again whenever they change, until ctx ends.
func (f *Files[T]) Follow(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for lastFault := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		switch changed, err := f.refresh(); {
		case err == nil:
			if lastFault = ""; changed {
				log.Info("reloaded", "files", f.paths)
			}
		case err.Error() != lastFault:
			lastFault = err.Error()
			log.Warn("could not reload; keeping what was loaded before", "files", f.paths, "error", err)
		}
	}
}

func (f *Files[T]) refresh() (changed bool, err error) {
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	if f.seen != nil && slices.EqualFunc(contents, f.seen, bytes.Equal) {
		return false, nil
	}
	f.seen = contents
	value, err := f.parse(contents)
	if err == nil {
		f.current.Store(value)
	}
	return err == nil, err
}
