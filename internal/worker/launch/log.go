package launch

import (
	"bytes"
	"io"
	"strings"
)

const (
	maxLine = 64 << 10
	// keptLines are shown again if the engine never starts.
	keptLines = 20
)

// engineLog passes an engine's output on in whole lines, so that several engines
// can share a terminal, and keeps the last ones. It has one writer, and lines is
// read only once the process has ended.
type engineLog struct {
	out     io.Writer
	prefix  string
	secrets []string

	partial []byte
	lines   []string
}

// Write never fails: a closed terminal must not break the engine's pipe.
func (l *engineLog) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n") // progress bars end in \r
		if end < 0 {
			if l.partial = append(l.partial, rest...); len(l.partial) > maxLine {
				l.flush()
			}
			break
		}
		l.partial, rest = append(l.partial, rest[:end]...), rest[end+1:]
		l.flush()
	}
	return len(data), nil
}

func (l *engineLog) flush() {
	if len(l.partial) == 0 {
		return
	}
	line := redact(string(l.partial), l.secrets)
	l.partial = l.partial[:0]
	l.lines = append(l.lines[max(0, len(l.lines)+1-keptLines):], line)
	_, _ = io.WriteString(l.out, l.prefix+line+"\n")
}

func redact(text string, secrets []string) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}
