package admin

import (
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
)

func TestTheStatusSumsUpModelsAndGaps(t *testing.T) {
	r := newRig(t)
	gaps := []protocol.ResumeGap{{Streams: "grammars"}}
	r.start("a", protocol.Status{ResumeGaps: gaps})
	r.start("b", protocol.Status{ResumeGaps: gaps, Models: []protocol.Model{{ID: "m"}, {ID: "lora", Parent: "m"}}})
	r.start("c", protocol.Status{})
	r.expect("POST /workers/c/cordon", "", 204, "")
	status := gjson.Parse(r.expect("GET /status", "", 200, ""))
	for path, want := range map[string]string{
		"models.#.[id,limited_by,ready_workers]":    `[["m","a",2],["lora","b",1]]`,
		"resume_gaps":                               `[{"streams":"grammars","workers":["a","b"]}]`,
		"workers.0.[engine_running,kv_cache_usage]": `[null,null]`, // which no engine has told
	} {
		equal(t, path, status.Get(path).Raw, want)
	}
}
