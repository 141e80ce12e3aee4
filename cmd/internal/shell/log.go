package shell

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/lmittmann/tint"

	"flotilla/internal/printable"
)

var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug,
	"info":  slog.LevelInfo,
	"warn":  slog.LevelWarn,
	"error": slog.LevelError,
}

// logFormat is how the log is written.
type logFormat struct {
	level        slog.Level
	json, colour bool
}

func logFormatFor(out *os.File, flags *Globals) logFormat {
	info, err := out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	return logFormat{
		level:  logLevels[flags.LogLevel],
		json:   flags.LogFormat == "json" || flags.LogFormat == "auto" && !terminal,
		colour: terminal && os.Getenv("NO_COLOR") == "",
	}
}

func (f logFormat) logger(out io.Writer) *slog.Logger {
	if f.json {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: f.level}))
	}
	return newTextLogger(out, f.level, f.colour)
}

func newTextLogger(out io.Writer, level slog.Level, colour bool) *slog.Logger {
	return slog.New(tint.NewTextHandler(out, &tint.Options{
		Level:       level,
		ReplaceAttr: escapeControls,
		TimeFormat:  "15:04:05.000",
		NoColor:     !colour,
	}))
}

// escapeControls keeps an engine's or a client's text from steering the terminal.
// The handler takes an escape character, and even the text \x1b, for colours of ours.
func escapeControls(_ []string, attr slog.Attr) slog.Attr {
	if kind := attr.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
		text := attr.Value.String()
		if shown := strings.ReplaceAll(printable.Line(text), `\x1b`, `\e`); shown != text {
			attr.Value = slog.StringValue(shown)
		}
	}
	return attr
}
