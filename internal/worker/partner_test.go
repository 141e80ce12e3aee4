package worker

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

func ticketOf(number int, outcome protocol.Outcome, body string) []byte {
	return (&protocol.Ticket{Number: number, End: &protocol.End{Outcome: outcome, Status: http.StatusOK, Body: []byte(body)}}).Encode()
}

// answeredPartner is given the tickets at each Prefill, and notes the kinds that it sends.
func answeredPartner(t *testing.T, tickets ...[]byte) (*partner, *[]protocol.Kind) {
	p, sent := &partner{onWait: func(bool) {}}, &[]protocol.Kind{}
	p.write = func(kind protocol.Kind, _ []byte) error {
		if *sent = append(*sent, kind); kind == protocol.KindPrefill {
			for _, ticket := range tickets {
				if err := p.hear(ticket); err != nil {
					t.Error(err)
				}
			}
		}
		return nil
	}
	return p, sent
}

var prefillRequest = engine.Request{Target: "/v1/completions", JSON: jsonedit.NewObject()}

func TestAPrefillGetsOnlyItsOwnTicket(t *testing.T) {
	p, _ := answeredPartner(t, ticketOf(1, protocol.OutcomeServed, "first"), ticketOf(2, protocol.OutcomeServed, "second"))
	for _, want := range []string{"first", "second"} {
		if got, err := p.Prefill(t.Context(), prefillRequest); err != nil || string(got.Body) != want || isClosed(got.Withdrawn) {
			t.Errorf("got %q (%v), want %q", got.Body, err, want)
		}
	}
}

func TestASecondTicketWithdrawsTheFirst(t *testing.T) {
	p, _ := answeredPartner(t, ticketOf(1, protocol.OutcomeServed, "first"), ticketOf(1, protocol.OutcomeCrashed, ""), ticketOf(1, protocol.OutcomeCrashed, ""))
	if got, err := p.Prefill(t.Context(), prefillRequest); err != nil || !isClosed(got.Withdrawn) {
		t.Errorf("the ticket stands (%v)", err)
	}
}

func TestASettlementComesOnceBeforeTheOutput(t *testing.T) {
	p, sent := answeredPartner(t)
	_ = p.send(protocol.KindTokens, nil)
	p.Settle(protocol.Settlement{Outcome: protocol.TransferDone})
	p.finish(&protocol.End{Outcome: protocol.OutcomeServed})
	if _, err := p.Prefill(t.Context(), prefillRequest); !errors.Is(err, engine.ErrUnpaired) {
		t.Errorf("a later prefill: %v", err)
	}
	if want := []protocol.Kind{protocol.KindSettlement, protocol.KindTokens}; !slices.Equal(*sent, want) {
		t.Errorf("sent %v, want %v", *sent, want)
	}
}

func TestACallThatIsCutOffWithATicketStaysUnsettled(t *testing.T) {
	p, sent := answeredPartner(t, ticketOf(1, protocol.OutcomeServed, ""))
	_, _ = p.Prefill(t.Context(), prefillRequest)
	if p.finish(&protocol.End{Outcome: protocol.OutcomeHandedOver}); slices.Contains(*sent, protocol.KindSettlement) {
		t.Error("it has settled, although its engine may still fetch")
	}
}
