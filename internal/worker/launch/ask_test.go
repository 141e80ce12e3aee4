package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"flotilla/internal/worker/cmdline"
)

func TestMain(m *testing.M) {
	KeepIfAsked()
	os.Exit(m.Run())
}

// The help texts in testdata are the engines' own, without the descriptions of the flags.
func TestWhichFlagsAReleaseGets(t *testing.T) {
	const (
		timing      = "--enable-per-request-metrics"
		speculation = " --per-request-spec-decode-metrics=detailed"
		ids         = "--enable-prompt-token-ids"
		rust        = "env VLLM_USE_RUST_FRONTEND=1 "
	)
	for _, c := range []struct{ help, command, want string }{
		{"vllm-0.32", "vllm serve m", timing},
		{"vllm-0.32", "vllm serve m --speculative_config.method ngram", timing + speculation},
		{"vllm-0.32", "vllm serve m -sc {} --per-request-spec-decode-metrics none", timing},
		{"vllm-0.32", "vllm serve m --no-enable-per-request-metrics", ""},
		{"vllm-0.32", rust + "vllm serve m", ""},
		{"vllm-0.36", "vllm serve m", timing + " " + ids},
		{"vllm-0.36", "env VLLM_USE_RUST_FRONTEND=0 vllm serve m -sc {}", timing + speculation + " " + ids},
		{"vllm-0.36", "vllm serve m -sc {} --disable-log-stats", ids},
		{"vllm-0.36", "vllm serve m --disable-prompt-token-ids", timing},
		{"vllm-0.36", rust + "vllm serve m", timing},
		{"vllm-0.36", rust + "vllm serve m --disable-log-stats", ""},
		{"vllm-0.36", "env VLLM_USE_RUST_FRONTEND=auto vllm serve m", timing},
		{"vllm-0.36", "bash ../../../deploy/test-engines/vllm.sh python m", timing + " " + ids},
		{"vllm-0.36", "bash ../../../deploy/test-engines/vllm.sh rust m", timing},
		{"vllm-rs-0.32", "vllm-rs serve m", ""},
		{"vllm-rs-0.36", "vllm-rs serve m", timing},
	} {
		help, err := os.ReadFile(filepath.Join("testdata", c.help+".txt"))
		if err != nil {
			t.Fatal(err)
		}
		plan := planOf(t, c.command)
		if got := strings.Join(plan.notGiven(plan.setup.Question.Choose(cmdline.Help(help))), " "); got != c.want {
			t.Errorf("%s on %s gets %q, want %q", c.command, c.help, got, c.want)
		}
	}
}

func TestAnEngineThatDoesNotTellItsFlags(t *testing.T) {
	for script, c := range map[string]struct {
		timeout time.Duration
		want    string
	}{
		"echo~--enable-per-request-metrics;exit~2": {time.Hour, "exit status 2"},
		"sleep~600": {time.Millisecond, "did not answer"},
		"yes":       {time.Millisecond, "did not answer"},
	} {
		flags, err := planOf(t, "sh -c "+script+" vllm serve m").askForFlags(t.Context(), c.timeout)
		if flags != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %q, %v", script, flags, err)
		}
	}
}
