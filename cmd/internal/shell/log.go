package shell

import (
	"log/slog"
	"os"

	"github.com/lmittmann/tint"
)

var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug,
	"info":  slog.LevelInfo,
	"warn":  slog.LevelWarn,
	"error": slog.LevelError,
}

func newLogger(out *os.File, flags *Globals) (log *slog.Logger, isJSON bool) {
	level := logLevels[flags.LogLevel]
	info, err := out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	if flags.LogFormat == "json" || flags.LogFormat == "auto" && !terminal {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level})), true
	}
	return slog.New(tint.NewTextHandler(out, &tint.Options{
		Level:      level,
		TimeFormat: "15:04:05.000",
		NoColor:    !terminal || os.Getenv("NO_COLOR") != "",
	})), false
}
