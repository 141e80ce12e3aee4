package admin

import (
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

func TestAWorkerWithoutAPartnerIsToldWhy(t *testing.T) {
	// Each worker is NAME:ROLE:KIND:WEIGHTS.
	for workers, want := range map[string]string{
		"a::: b:::":                                         "",
		"p:prefill:k:w d:decode:k:w":                        "",
		"a:any:k:w b:any:k:w":                               "",
		"a:any:k:w b:::w":                                   "No partner for a: no other ready worker of m can prefill or decode.",
		"p:prefill:k:w q:prefill:k:w":                       "No partner for p, q: no other ready worker of m can decode.",
		"a:any:k:w b:any:k:w c:any:l:w":                     "No partner for c: the engine is l, but that of a is k.",
		"a:any:l:w b:any:l:w c:any:k:v d:any:k:w e:any:k:w": "No partner for c: m differs on d in its weights.",
		"a:any:k:w b:any:k:w c:any:k:":                      "No partner for c: the weights are not measured, so nothing shows that a has the same.",
	} {
		var list []*fleet.Worker
		for worker := range strings.FieldsSeq(workers) {
			parts := strings.Split(worker, ":")
			weights := &protocol.Weights{Stamp: parts[0]}
			if parts[3] != "" {
				weights.Measured = &protocol.Measurement{Text: parts[3], Likeliest: [][]protocol.Candidate{{{Token: 1}}}}
			}
			status := protocol.Status{State: protocol.StateReady, MaxModelLen: 100, Role: protocol.Role(parts[1]), Models: []protocol.Model{{ID: "m", Weights: weights}}}
			if parts[2] != "" {
				status.Transfer = &protocol.Transfer{Kind: parts[2], Alone: true}
			}
			list = append(list, &fleet.Worker{Name: parts[0], Status: status})
		}
		equal(t, workers, strings.Join(unpairedWarnings(new(fleet.View).Next(list, fleet.Bounds{}, time.Time{})), "\n"), want)
	}
}
