package statusview

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"flotilla/cmd/internal/adminclient"
)

// hostile has a title sequence, an 8-bit CSI, a forged row and column, a reversal of the
// text's direction and a tag character. JSON need not escape the second or the last two.
const hostile = `"x\u001b]0;owned\u0007` + "\u009b2J" + `\r\nforged\t` + "\u202e\U000e0041" + `é"`

var hostileDocument = strings.ReplaceAll(`{"api_url":$,"join":{"command":$},"models":[{"id":$,"limited_by":$}],
	"workers":[{"name":$,"state":$,"reason":$,"engine":$,"engine_version":$,"models":[$]}],
	"resume_gaps":[{"streams":$,"remedy":$,"workers":[$]}],
	"events":[{"kind":"state","worker":$,"state":$,"reason":$},{"kind":"limit","model":$,"worker":$},{"kind":$}],
	"requests":[{"id":$,"outcome":$,"calls":[{"worker":$}]}]}`, "$", hostile)

func parse(t *testing.T, document string) *adminclient.Status {
	t.Helper()
	var status adminclient.Status
	if err := json.Unmarshal([]byte(document), &status); err != nil {
		t.Fatal(err)
	}
	return &status
}

func TestNoControlCharacterReachesTheTerminal(t *testing.T) {
	document := []byte(hostileDocument)
	for _, shown := range []string{Tables(parse(t, hostileDocument)), JSON(document, true), JSON(document, false)} {
		if strings.ContainsFunc(shown, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }) ||
			strings.Contains(shown, "\nforged") || !strings.Contains(shown, "é") {
			t.Errorf("shown as %q", shown)
		}
	}
	if !reflect.DeepEqual(parse(t, JSON(document, true)), parse(t, hostileDocument)) {
		t.Error("escaping changed what the JSON says")
	}
}

func TestUnknownIsADashAndZeroIsZero(t *testing.T) {
	shown := Tables(parse(t, `{"workers":[{"name":"new","state":"starting"},
		{"name":"idle","state":"ready","engine":"vllm","models":["m"],"max_model_len":9,"engine_waiting":0,"kv_cache_usage":0,"cache_hit_rate":0.5}]}`))
	for _, want := range []string{"new starting - - - 0 - - - - 0", "idle ready vllm m 9 0 0 0% 50% - 0"} {
		if !strings.Contains(strings.Join(strings.Fields(shown), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, shown)
		}
	}
}

func TestEachResumeGapIsToldOnce(t *testing.T) {
	shown := Tables(parse(t, `{"workers":[{"name":"a"},{"name":"b"},{"name":"c"},{"name":"d"},{"name":"whole"}],"resume_gaps":[
		{"streams":"tool calls","remedy":"Start it with --flag.","workers":["a","b","c","d"]},{"streams":"a seed","workers":["d"]}]}`))
	for _, want := range []string{
		"SERVED CANNOT RESUME a", "0 [1] d", "0 [1][2] whole",
		"0 none [1] a, b, c and 1 more cannot resume tool calls. Start it with --flag. [2] d cannot resume a seed.",
	} {
		if !strings.Contains(strings.Join(strings.Fields(shown), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, shown)
		}
	}
}

func TestAFrameFitsTheTerminal(t *testing.T) {
	shown := frame("top\n"+strings.Repeat("worker\n", 200), 24)
	if strings.Count(shown, "\n") != 23 || !strings.Contains(shown, "top") || !strings.Contains(shown, "179 more lines") {
		t.Errorf("the frame is %q", shown)
	}
}
