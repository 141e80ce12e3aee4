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

const interval = 400 * time.Millisecond

// Files is a value and its source. It goes by content rather than by times or
// notifications, which miss a swapped symbolic link and a network file system.
type Files[T any] struct {
	paths   []string
	parse   func(contents [][]byte) (*T, error)
	current atomic.Pointer[T]
	read    [][]byte // the contents last read
	parsed  [][]byte // and last parsed, well or not
}

// Open reads the files once. parse gets their contents in the order of paths.
func Open[T any](parse func(contents [][]byte) (*T, error), paths ...string) (*Files[T], error) {
	f := &Files[T]{paths: paths, parse: parse}
	var err error
	if f.read, err = f.readAll(); err == nil {
		err = f.take(f.read)
	}
	return f, err
}

// Current returns the last value that was good. It is safe for concurrent use.
func (f *Files[T]) Current() *T { return f.current.Load() }

// Follow reads the files again whenever they change, until ctx ends.
func (f *Files[T]) Follow(ctx context.Context, log *slog.Logger) {
	for _, path := range f.paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return // a pipe can be read only once
		}
	}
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

// refresh takes only what it has read twice running, and so no file that is half written.
func (f *Files[T]) refresh() (changed bool, err error) {
	contents, err := f.readAll()
	settled := slices.EqualFunc(contents, f.read, bytes.Equal)
	if f.read = contents; err != nil || !settled || slices.EqualFunc(contents, f.parsed, bytes.Equal) {
		return false, err
	}
	return true, f.take(contents)
}

func (f *Files[T]) readAll() (contents [][]byte, err error) {
	contents = make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

func (f *Files[T]) take(contents [][]byte) error {
	f.parsed = contents
	value, err := f.parse(contents)
	if err == nil {
		f.current.Store(value)
	}
	return err
}
