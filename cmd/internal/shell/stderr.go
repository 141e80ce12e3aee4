package shell

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// longestLine is the most that is kept or dropped as one. It is more than a worker passes on from an engine.
	longestLine = 128 << 10
	// stuckAfter is how long a write takes before standard error counts as blocked.
	stuckAfter = time.Second
)

// spoolStderr keeps the reader of standard error from blocking or killing the process.
func spoolStderr(format logFormat) (*Spool, error) {
	// Caught and not ignored, because children would inherit the ignoring.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	out, err := openStderr()
	if err != nil {
		return nil, fmt.Errorf("open standard error: %w", err)
	}
	direct := format.logger(out).Handler()
	return NewSpool(out, func(lines int) {
		// Handle does not look at the level, so a gap shows at any --log-level.
		record := slog.NewRecord(time.Now(), slog.LevelWarn, "dropped log lines that standard error did not take", 0)
		record.AddAttrs(slog.Int("lines", lines))
		_ = direct.Handle(context.Background(), record)
	}), nil
}

// CaptureStderr sends the lines that are written to os.Stderr through the spool, until restore.
// Nothing else may be using os.Stderr at either moment.
func CaptureStderr(spool *Spool) (restore func(), err error) {
	captured, inlet, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("capture standard error: %w", err)
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		defer captured.Close()
		for lines := bufio.NewReaderSize(captured, longestLine); ; {
			line, err := lines.ReadSlice('\n')
			if _, _ = spool.Write(line); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	})
	original := os.Stderr
	os.Stderr = inlet
	return func() {
		os.Stderr = original
		_ = inlet.Close()
		copying.Wait()
	}, nil
}

// stderr writes to a copy of descriptor 2. Go's runtime and libzmq write to the descriptor itself
// when they crash, and would hang there instead of exiting. So while a write is stuck, it leads nowhere.
type stderr struct {
	file, null *os.File
	descriptor int // of file
	stuck      *time.Timer

	mu                sync.Mutex // guards the rest
	writing, diverted bool
}

func openStderr() (*stderr, error) {
	null, _ := os.OpenFile(os.DevNull, os.O_WRONLY, 0) // a root without devices does without
	descriptor, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &stderr{file: os.NewFile(uintptr(descriptor), "stderr"), null: null, descriptor: descriptor}
	s.stuck = time.AfterFunc(stuckAfter, s.divert)
	return s, nil
}

func (s *stderr) Write(data []byte) (int, error) {
	s.setWriting(true)
	defer s.setWriting(false)
	s.stuck.Reset(stuckAfter)
	defer s.stuck.Stop()
	return s.file.Write(data)
}

func (s *stderr) setWriting(writing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing = writing; s.diverted {
		s.diverted = unix.Dup2(s.descriptor, unix.Stderr) != nil
	}
}

func (s *stderr) divert() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing && s.null != nil {
		s.diverted = unix.Dup2(int(s.null.Fd()), unix.Stderr) == nil
	}
}
