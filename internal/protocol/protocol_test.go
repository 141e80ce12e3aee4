package protocol

import (
	"reflect"
	"testing"
	"time"

	"github.com/tinylib/msgp/msgp"

	"flotilla/internal/metrics"
)

func sampleEnd() *End {
	return &End{Outcome: OutcomeServed, Status: 200, Body: make([]byte, 1<<20), Report: &metrics.Report{
		Sequences: 1, Usage: &metrics.Usage{Prompt: 3, Cached: new(0)},
		Timing:      metrics.Timing{Source: metrics.SourceEngine, Decode: new(time.Duration(0))},
		Speculation: &metrics.Speculation{Histogram: []int{1, 0}, StepAccepted: make([]int, 200_000)},
	}}
}

func TestZeroAndUnknownStayApartOnTheWire(t *testing.T) {
	got, err := DecodeEnd(sampleEnd().Encode())
	if err != nil || !reflect.DeepEqual(got, sampleEnd()) {
		t.Errorf("the message changed on the way: %v", err)
	}
}

func TestFieldsOfALaterReleaseAreSkipped(t *testing.T) {
	data := msgp.AppendMapHeader(nil, 2)
	data = msgp.AppendMapStrStr(msgp.AppendString(data, "from_the_future"), map[string]string{"a": "b"})
	data = msgp.AppendString(msgp.AppendString(data, "state"), "ready")
	var status Status
	if err := Decode(data, &status); err != nil || status.State != StateReady {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestAnIDCannotLeadToAnotherRoute(t *testing.T) {
	for path, want := range map[string]string{
		"/v1/responses/resp_1": "/v1/responses/{id}", "/v1/responses/resp_1/cancel": "/v1/responses/{id}/cancel",
		"/v1/responses/../../sleep": "", "/v1/responses/../cancel": "", "/v1/responses/a?b": "", "/v1/responses/": "", "/sleep": "",
	} {
		if route, _, _ := FindRoute(path); route.Path != want {
			t.Errorf("%s leads to %q, want %q", path, route.Path, want)
		}
	}
}

// FuzzMessages requires that whatever decodes also survives another trip.
func FuzzMessages(f *testing.F) {
	f.Add((&End{Status: 400, Body: []byte("{}"), Report: &metrics.Report{Usage: &metrics.Usage{}}}).Encode())
	f.Add(Encode(&Status{Models: []Model{{ID: "m"}}}))
	f.Add(Encode(&Request{Headers: JSONHeaders()}))
	f.Add(Encode(&Load{Engine: &EngineLoad{KVUsage: new(0.5)}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, message := range []Message{&Status{}, &Request{}, &Load{}, &End{}} {
			if err := Decode(data, message); err != nil {
				continue
			}
			if err := Decode(Encode(message), message); err != nil {
				t.Fatalf("%T: %v", message, err)
			}
		}
	})
}
