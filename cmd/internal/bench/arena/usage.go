package arena

import (
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Group is a process group. Measuring one needs Linux.
type Group int

// Usage is what some processes have used so far.
type Usage struct {
	// CPU is user and kernel time.
	CPU time.Duration
	// Resident and PeakResident are in bytes.
	Resident, PeakResident int64
}

// Meter reads the usage of a fixed set of processes.
type Meter []procfs.Proc

// NewMeter finds the processes that are now in the groups.
func NewMeter(groups ...Group) (Meter, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(all, func(p procfs.Proc) bool {
		group, err := unix.Getpgid(p.PID)
		return err != nil || !slices.Contains(groups, Group(group))
	})
	if len(found) < len(groups) {
		return nil, errors.New("a process that was to be measured has ended")
	}
	return Meter(found), nil
}

// Read sums over the processes.
func (m Meter) Read() (sum Usage, err error) {
	for _, p := range m {
		// This is clock_getcpuclockid(3). It counts nanoseconds, where /proc counts ticks of 10 ms.
		var cpu unix.Timespec
		if err := unix.ClockGettime(int32(^p.PID<<3|2), &cpu); err != nil {
			return sum, err
		}
		status, err := p.NewStatus()
		if err != nil {
			return sum, err
		}
		sum.CPU += time.Duration(cpu.Nano())
		sum.Resident += int64(status.VmRSS)
		sum.PeakResident += int64(status.VmHWM)
	}
	return sum, nil
}
