package worker

import (
	"net/http"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
)

// obey carries out an operator's order.
func (w *worker) obey(command protocol.Command) *protocol.End {
	switch command {
	case protocol.CommandDrain:
		w.toldToDrain.Store(true)
		w.dismissed.Raise()
	case protocol.CommandCordon, protocol.CommandUncordon:
		w.cordoned.Store(command == protocol.CommandCordon)
		w.prober.Announce()
	default:
		return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusBadRequest, "This worker does not know the order %.40q.", command))
	}
	w.log.Info("took an order", "order", command)
	return &protocol.End{Outcome: protocol.OutcomeServed, Status: http.StatusOK}
}
