package shell

import (
	"strings"
	"testing"
)

func TestAVariableWithNoKeyInItIsRefusedByName(t *testing.T) {
	for _, value := range []string{"", " ", "\t\n", "\u00a0", ",", `""`, "''", "$(API_KEY)", "${API_KEY}", "<no value>"} {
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
	for _, content := range []string{`api-key: " "`, `api-key: [k, ""]`, "api-key: ${KEY}"} {
		if _, err := parse(&testGrammar{}, []string{"serve", "--config", writeConfig(t, content)}); err == nil || !strings.Contains(err.Error(), ":1: api-key: the value is") {
			t.Errorf("%s: %v", content, err)
		}
	}
}
