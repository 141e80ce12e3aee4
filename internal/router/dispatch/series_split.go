package dispatch

import "flotilla/internal/metrics"

// observeSplit counts a call that has a Split, served or not.
func (s *series) observeSplit(call metrics.Call) { s.dispatcher.Collector.ObserveSplit(call) }
