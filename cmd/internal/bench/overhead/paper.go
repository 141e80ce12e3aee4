package overhead

import (
	"math"
	"time"
)

// The fleet on paper: 10,000 GPUs, four to a worker, behind routers of 16 cores.
const (
	paperWorkers  = 2500
	paperChunks   = 10e6 // a second
	paperRequests = 20e3 // a second
	routerCores   = 16
)

// Costs are a router's, as measured.
type Costs struct {
	Chunk time.Duration
	// Request is without its pick.
	Request time.Duration
	// Small and Large are two sizes of fleet, with the pick in each.
	Small, Large PickAmong
	// Hear and BusyHear are as in Hearing.
	Hear, BusyHear time.Duration
	// IdleLink is a share of a core.
	IdleLink float64
}

// PickAmong is the time of a pick among so many workers.
type PickAmong struct {
	Workers int
	Pick    time.Duration
}

// Paper is the cores that 10,000 GPUs take.
type Paper struct {
	// These are shared out among the routers. WakeUps are for the news that a router's own requests earn it.
	Chunks, Requests, Picks, WakeUps float64
	// These are spent in every router.
	Hearing, IdleLinks float64
}

// OnPaper extends the picks along the line through the two that were measured.
func (c Costs) OnPaper() Paper {
	growth := max(c.Large.Pick-c.Small.Pick, 0).Seconds() / float64(c.Large.Workers-c.Small.Workers)
	pick := c.Large.Pick.Seconds() + growth*float64(max(paperWorkers-c.Large.Workers, 0))
	hear := max(c.Hear, 0)
	return Paper{
		Chunks: paperChunks * c.Chunk.Seconds(), Requests: paperRequests * c.Request.Seconds(), Picks: paperRequests * pick,
		WakeUps: paperRequests * max(c.BusyHear-hear, 0).Seconds(), Hearing: paperRequests * hear.Seconds(), IdleLinks: paperWorkers * c.IdleLink,
	}
}

// Routers returns how many it takes, full, or +Inf if no number is enough. A router's picks run one at a time.
func (p Paper) Routers() float64 {
	free := max(routerCores-p.Hearing-p.IdleLinks, 0)
	return math.Ceil(max((p.Chunks+p.Requests+p.Picks+p.WakeUps)/free, p.Picks))
}
