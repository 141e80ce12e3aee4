// Package reload keeps a value in step with the files that it is read from.
package reload

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	interval = 400 * time.Millisecond
	// maxSize stops a path that was given by mistake, such as a model's or a device's.
	maxSize = 16 << 20
)

// Files is a value and its source. It goes by content rather than by times or
// notifications, which miss a swapped symbolic link and a network file system.
type Files[T any] struct {
	paths   []string
	parse   func(contents [][]byte) (*T, error)
	current atomic.Pointer[T]
	read    [][]byte // the contents last read
	parsed  [][]byte // and last parsed, well or not
}

// Open reads the files once. parse gets their text as UTF-8, in the order of paths.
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

// Follow reads the files again whenever they change, until ctx ends. It logs the
// message each time that it has taken them.
func (f *Files[T]) Follow(ctx context.Context, log *slog.Logger, message string) {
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
				log.Info(message, "files", f.paths)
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
		if contents[i], err = readText(path); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if len(text) > maxSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB; check the path", path, maxSize>>20)
	}
	return text, err
}

func (f *Files[T]) take(contents [][]byte) error {
	f.parsed = contents
	value, err := f.parse(contents)
	if err == nil {
		f.current.Store(value)
	}
	return err
}
