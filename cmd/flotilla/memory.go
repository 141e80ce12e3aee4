package main

import (
	"log/slog"
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"
)

const (
	// heapShare is the part of a container's memory that Go gets. The rest is for
	// ZeroMQ and the kernel's socket buffers.
	heapShare = 0.75
	// mappedParts divides the free address space, of which Go gets one part. That is less because Go never
	// gives addresses back, and a large body cannot use the gaps between others.
	mappedParts = 3
)

// fitContainer fits the garbage collector to the container, unless GOMEMLIMIT is set.
func fitContainer(log *slog.Logger) {
	if _, err := memlimit.Set(memlimit.WithRatio(heapShare), memlimit.WithProvider(memlimit.FromCgroup)); err != nil {
		log.Debug("found no memory limit", "error", err)
	}
}

// fitAddressSpace lowers Go's memory limit to fit `ulimit -v` and `ulimit -d`.
func fitAddressSpace(free int64) {
	if free != math.MaxInt64 {
		debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), free/mappedParts))
	}
}

// freeAddressSpace returns what those two leave, or math.MaxInt64 if neither is set. Go's
// runtime has reserved over 1 GiB of the first before it stores anything.
func freeAddressSpace() int64 {
	self, err := procfs.Self()
	if err != nil {
		return math.MaxInt64 // only Linux enforces them
	}
	limits, limitsErr := self.Limits()
	status, statusErr := self.NewStatus()
	if limitsErr != nil || statusErr != nil {
		return math.MaxInt64
	}
	left := func(limit, used uint64) int64 { return int64(min(limit-min(used, limit), math.MaxInt64)) }
	return min(left(limits.AddressSpace, status.VmSize), left(limits.DataSize, status.VmData))
}
