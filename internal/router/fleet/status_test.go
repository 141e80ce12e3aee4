package fleet

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/cluster"
	"flotilla/internal/protocol"
	"flotilla/internal/router/balance"
)

func TestAStatusIsMadeText(t *testing.T) {
	const bad, want = "é\n\x1b\xff", `é\n\x1b` + "\ufffd"
	status, err := readStatus(protocol.Encode(&protocol.Status{
		State: bad, Reason: bad, Engine: bad, EngineVersion: bad, WeightsVersion: bad, Routes: []protocol.Route{{Path: bad}},
		Models: []protocol.Model{{ID: bad, OwnedBy: bad, Root: bad, Parent: bad}, {ID: strings.Repeat("m", 2*maxText)}},
	}))
	if err != nil {
		t.Fatal(err)
	}
	model := status.Models[0]
	for i, got := range []string{
		string(status.State), status.Reason, status.Engine, status.EngineVersion, status.WeightsVersion, status.Routes[0].Path,
		model.ID, model.OwnedBy, model.Root, model.Parent,
	} {
		if got != want {
			t.Errorf("string %d is %q", i, got)
		}
	}
	if got := len(status.Models[1].ID); got != maxText {
		t.Errorf("a long name has %d bytes", got)
	}
	if _, err := readStatus(protocol.Encode(&protocol.Status{Models: make([]protocol.Model, maxModels+1)})); err == nil {
		t.Error("any number of models is taken")
	}
}

func TestAWorkerThatComesAndGoesWithoutLinkingIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	f := New(Config{
		Balancer: balance.New("", rand.New(rand.NewPCG(1, 1))), OnView: func(*View) {}, OnChange: func() {},
		Registry: prometheus.NewRegistry(), Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	// With its context ended and no address, the peer's own loop does nothing.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var links sync.WaitGroup
	defer links.Wait()
	for range 3 {
		f.publish(func() { f.discover(ctx, cluster.Member{Name: "a", StartID: "s"}, &links) })
		f.publish(func() { f.peers["s"].State = protocol.StateUnhealthy })
		f.publish(func() { f.peers["s"].gossiped = false })
	}
	if got := log.String(); strings.Count(got, "\n") != 3 || !strings.Contains(got, "unhealthy") {
		t.Errorf("want it to join, be unhealthy and leave, once:\n%s", got)
	}
}
