package dispatch

import "sync"

// backlog counts the parts that want a worker and are not in the scheduler's queue,
// such as those of a list that are still to start.
type backlog struct {
	mu      sync.Mutex
	byModel map[string]int
}

func (b *backlog) add(model string, parts int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byModel[model] += parts; b.byModel[model] == 0 {
		delete(b.byModel, model)
	}
}

// Waiting counts the engine calls that wait in the router, by their model.
func (d *Dispatcher) Waiting() map[string]int {
	waiting := d.Scheduler.Waiting()
	d.backlog.mu.Lock()
	defer d.backlog.mu.Unlock()
	for model, parts := range d.backlog.byModel {
		waiting[model] += parts
	}
	return waiting
}
