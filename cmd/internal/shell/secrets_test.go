package shell

import (
	"strings"
	"testing"
)

func TestAVariableWithNoKeyInItIsRefusedByName(t *testing.T) {
	for _, value := range []string{"", " ", "\t\n", "\u00a0", ",", `""`, "''", "$(API_KEY)", "${API_KEY}", "<no value>", "real,${OLD_KEY}", "real,$old_key", "$API_KEY", "${API_KEY:-}", "null"} {
		t.Setenv("FLOTILLA_API_KEY", value)
		for _, args := range [][]string{{"serve"}, {"serve", "--config", writeConfig(t, "api-key: k")}} {
			if _, err := parse(&testGrammar{}, args); err == nil || !strings.HasPrefix(err.Error(), "FLOTILLA_API_KEY: the value is") {
				t.Errorf("%q with %q: %v", args, value, err)
			}
		}
		mustParse(t, "serve", "--api-key", "k") // which overrides it
		mustParse(t, "other", "--engine-url", "a")
	}
}

func TestABlankKeyInTheFileNamesItsLine(t *testing.T) {
	for _, content := range []string{`api-key: " "`, `api-key: [k, ""]`, "api-key: ${KEY}", "api-key: a,${B}", "api-key: false", "api-key: !ENV KEY"} {
		if _, err := parse(&testGrammar{}, []string{"serve", "--config", writeConfig(t, content)}); err == nil || !strings.Contains(err.Error(), ":1: api-key: the value is") {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestATaggedKeyInAListIsRefused(t *testing.T) {
	if _, err := parse(&testGrammar{}, []string{"serve", "--config", writeConfig(t, "api-key: [k, !secret other]")}); err == nil || !strings.Contains(err.Error(), "YAML tag") {
		t.Error(err)
	}
}

func TestAMissingConfigStopsOnlyTheCommandThatItGuards(t *testing.T) {
	expect := func(says string, args ...string) {
		t.Helper()
		if _, err := parse(&testGrammar{}, append([]string{"serve"}, args...)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: %v, want %q", args, err, says)
		}
		mustParse(t, append([]string{"other", "--engine-url", "a"}, args...)...)
	}
	expect("--config: the value is empty", "--config", "")
	for _, content := range []string{"", "\n", "\ufeff\r\n"} {
		expect("flotilla.yaml is empty", "--config", writeConfig(t, content))
	}
	t.Setenv("FLOTILLA_OTHER_CONFIG", "other.yaml")
	mustParse(t, "serve")
	t.Setenv("FLOTILLA_SERVE_CONFIG", "serve.yaml")
	expect("FLOTILLA_SERVE_CONFIG is not a setting")
	t.Setenv("FLOTILLA_CONFIG", "")
	expect("FLOTILLA_CONFIG: the value is empty")
	mustParse(t, "serve", "--config", writeConfig(t, "port: 1"))
}
