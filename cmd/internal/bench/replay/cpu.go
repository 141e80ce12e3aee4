package replay

import "github.com/prometheus/procfs"

// WatchHost returns a function that tells what share of the host's CPU time has
// been busy since this call, or nil if that is unknown.
func WatchHost() func() *float64 {
	before := readCPU()
	return func() *float64 { return readCPU().busySince(before) }
}

// cpuTimes are the seconds that all the host's cores have spent. They are zero
// on a system without /proc.
type cpuTimes struct{ busy, idle float64 }

func readCPU() cpuTimes {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return cpuTimes{}
	}
	stat, err := proc.Stat()
	if err != nil {
		return cpuTimes{}
	}
	t := stat.CPUTotal
	return cpuTimes{busy: t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ + t.Steal, idle: t.Idle + t.Iowait}
}

// busySince returns the share of time that was not idle, or nil if it is unknown.
func (t cpuTimes) busySince(before cpuTimes) *float64 {
	busy, idle := t.busy-before.busy, t.idle-before.idle
	if busy+idle <= 0 {
		return nil
	}
	return new(busy / (busy + idle))
}
