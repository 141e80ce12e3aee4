package metrics

import "slices"

// transferOutcomes are the values of the outcome label: those of protocol.TransferOutcome,
// after the one for a call that ended before it told any.
var transferOutcomes = [...]string{"interrupted", "done", "unused", "no_ticket", "failed", "doubted"}

// transfers counts the splits that one worker was to decode.
type transfers struct {
	outcomes [len(transferOutcomes)]uint64
}

// ObserveSplit counts what came of a call's Split, whether the call was served or not.
func (c *Collector) ObserveSplit(call Call) {
	c.update(Engine{Model: call.Model, Worker: call.Worker}, func(o observer) {
		o.transfers.outcomes[max(0, slices.Index(transferOutcomes[:], call.Split.Outcome))]++
	})
}
