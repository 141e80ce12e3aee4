package fleet

import (
	"math/rand/v2"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/link"
	"flotilla/internal/router/balance"
)

func TestTwoLivesOfOneNameShareItsSeries(t *testing.T) {
	balancer, registry := balance.New("", rand.New(rand.NewPCG(1, 1))), prometheus.NewRegistry()
	life := func(state protocol.State, running int) *Worker {
		account := balancer.NewAccount("a")
		balancer.Book(balancer.NewPool([]*balance.Account{account}), balance.Demand{}, 0)
		account.Report(protocol.Load{Engine: &protocol.EngineLoad{Running: running}})
		return &Worker{Name: "a", Status: protocol.Status{State: state}, Conn: &link.Conn{}, Account: account}
	}
	f := New(Config{Registry: registry})
	old, next := life(protocol.StateDraining, 5), life(protocol.StateReady, 7)
	for _, workers := range [][]*Worker{{old, next}, {next, old}} {
		f.view.Store(&View{Workers: workers})
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		got := map[string]float64{}
		for _, family := range families {
			got[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		if got["flotilla_requests_in_flight"] != 2 || got["vllm:num_requests_running"] != 7 {
			t.Errorf("want the calls of both, and the engine of the one that stays: %v", got)
		}
	}
}
