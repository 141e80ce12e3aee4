package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

// worker makes a worker. A model written "lora<base" is an adapter.
func worker(name string, state protocol.State, limit int, models ...string) *Worker {
	w := &Worker{Name: name, Status: protocol.Status{State: state, MaxModelLen: limit}}
	for _, model := range models {
		id, parent, _ := strings.Cut(model, "<")
		w.Models = append(w.Models, protocol.Model{ID: id, Parent: parent})
	}
	return w
}

// describe gives each model as id=limit/ready workers.
func describe(view *View) string {
	var models []string
	for _, model := range view.Models {
		models = append(models, fmt.Sprintf("%s=%d/%d", model.ID, model.Limit, len(model.Ready)))
	}
	return strings.Join(models, " ")
}

const ready = protocol.StateReady

func TestTheLimitOfEachModel(t *testing.T) {
	for name, c := range map[string]struct {
		workers []*Worker
		bounds  Bounds
		want    string
	}{
		"the smallest counts":         {[]*Worker{worker("a", ready, 4096, "m"), worker("b", ready, 512, "m")}, Bounds{}, "m=512/2"},
		"health does not move it":     {[]*Worker{worker("a", ready, 4096, "m"), worker("b", protocol.StateUnhealthy, 512, "m")}, Bounds{}, "m=512/1"},
		"draining does":               {[]*Worker{worker("a", ready, 4096, "m"), worker("b", protocol.StateDraining, 512, "m")}, Bounds{}, "m=4096/1"},
		"a worker yet to report":      {[]*Worker{worker("a", ready, 4096, "m"), worker("b", protocol.StateStarting, 0)}, Bounds{}, "m=4096/1"},
		"the router's cap":            {[]*Worker{worker("a", ready, 4096, "m"), worker("b", ready, 512, "n")}, Bounds{Max: 1000}, "m=1000/1 n=512/1"},
		"the router's floor":          {[]*Worker{worker("a", ready, 4096, "m"), worker("b", ready, 512, "m")}, Bounds{Min: 4096}, "m=4096/1"},
		"a name that only some serve": {[]*Worker{worker("a", ready, 4096, "m", "alias", "lora<m"), worker("b", ready, 512, "m")}, Bounds{}, "alias=4096/1 m=512/2 lora=4096/1"},
	} {
		if got := describe(new(View).Next(c.workers, c.bounds, time.Now())); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestADepartedModelIsRememberedForAWhile(t *testing.T) {
	view, now := new(View), time.Now()
	for _, step := range []struct {
		after   time.Duration
		workers []*Worker
		want    string
	}{
		{0, []*Worker{worker("a", ready, 100, "m", "lora<m")}, "m=100/1 lora=100/1"},
		{0, []*Worker{worker("a", ready, 100, "m")}, "m=100/1"},
		{0, nil, "m=100/0"},
		{24 * time.Hour, nil, "m=100/0"},
		{0, []*Worker{worker("b", ready, 200, "n"), worker("c", ready, 300, "o")}, "n=200/1 o=300/1"},
		{0, []*Worker{worker("b", ready, 200, "n")}, "n=200/1 o=300/0"},
		{departedModelLife, []*Worker{worker("b", ready, 200, "n")}, "n=200/1"},
	} {
		now = now.Add(step.after)
		if view = view.Next(step.workers, Bounds{}, now); describe(view) != step.want {
			t.Fatalf("got %s, want %s", describe(view), step.want)
		}
	}
}
