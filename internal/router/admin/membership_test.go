package admin

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
)

// The rig's workers call no engine, so nothing is ever sent to these URLs.
const engineURL = "http://engine.invalid:8000"

func TestAddingAndRemovingEnginesKeepsTheListTrue(t *testing.T) {
	for seed := range uint64(5) {
		r, random, listed := newRig(t), rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
		for range 25 {
			engine := fmt.Sprint("http://engine.invalid:", 8000+random.IntN(3))
			spelt := engine + []string{"", "/", "/v1"}[random.IntN(3)]
			ifListed := func(yes, no int) int { return map[bool]int{true: yes, false: no}[listed[engine]] }
			switch random.IntN(4) {
			case 0:
				r.expect("POST /workers", fmt.Sprintf(`{"url":%q}`, spelt), 200, engine)
				listed[engine] = true
			case 1:
				r.expect("POST /add_worker?url="+spelt, "", ifListed(400, 200), engine)
				listed[engine] = true
			case 2:
				r.expect("DELETE /workers/"+url.QueryEscape(spelt), "", ifListed(200, 404), "")
				delete(listed, engine)
			case 3:
				r.expect("POST /remove_worker?url="+spelt, "", 200, engine)
				delete(listed, engine)
			}
			var got []string
			for _, entry := range gjson.Get(r.expect("GET /list_workers", "", 200, ""), "urls").Array() {
				got = append(got, entry.Str)
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(maps.Keys(listed))) {
				t.Fatalf("seed %d: listed %v, want %v", seed, got, listed)
			}
		}
	}
}

func TestAnEngineThatCannotBeAddedSaysWhy(t *testing.T) {
	r := newRig(t)
	r.expect("POST /workers", `{"url":"`+engineURL+`","api_key":"one"}`, 200, "Added")
	r.expect("POST /workers", `{"url":"`+engineURL+`","api_key":"two"}`, 409, "another api_key")
	r.expect("POST /workers", `{"url":"`+engineURL+`","worker_type":"prefill"}`, 409, "another worker_type")
	r.expect("POST /workers", `{"url":"`+engineURL+`","worker_type":"encode"}`, 400, "must be regular, prefill, decode or any")
	r.expect("POST /workers", `{"url":"http://user:hush@engine.invalid"}`, 400, "cannot have an @")
	r.expect("POST /workers", `[]`, 400, "must be JSON like")
	r.config.Attached.Close()
	r.expect("POST /workers", `{"url":"`+engineURL+`"}`, 503, "shutting down")
}

func TestAnEngineIsRemovedWithAllItsRanksAndOnlyIfItIsTheOneMeant(t *testing.T) {
	r := newRig(t)
	for name, id := range map[string]string{"a-rank0": "a", "a-rank1": "a", "b-rank0": "b"} {
		r.start(name, protocol.Status{EngineID: id, EngineURL: engineURL})
	}
	r.expect("POST /remove_worker?url="+engineURL, "", 400, "2 engines go by")
	r.expect("DELETE /workers/"+url.QueryEscape(engineURL), "", 409, "2 engines go by")
	equal(t, "after the refusals", r.states(), `["ready","ready","ready"]`)
	r.expect("GET /workers/a-rank1", "", 200, `"name":"a-rank1"`)
	r.expect("DELETE /workers/a-rank1", "", 200, `"worker_id":"a"`)
	equal(t, "after the removal", r.states(), `["draining","draining","ready"]`)
	r.expect("GET /workers/a", "", 200, `"state":"draining"`)
	r.expect("GET /workers/"+url.QueryEscape(engineURL), "", 200, `"name":"b-rank0"`)
}
