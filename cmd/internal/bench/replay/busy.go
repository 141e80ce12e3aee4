package replay

// WatchHost returns a function that tells what share of the host's CPU time has
// been busy since this call, or nil if that is unknown.
func WatchHost() func() *float64 {
	before := readCPU()
	return func() *float64 { return readCPU().busySince(before) }
}
