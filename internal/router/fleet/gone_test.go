package fleet

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/link"
)

func TestWhenAWorkerStopsHoldingTheLimitDown(t *testing.T) {
	// One letter a second: a dial that is turned away (r), one without an answer (s), or a link (L).
	// Under each stands whether the worker then counts (+).
	for name, c := range map[string][2]string{
		"killed":                              {"Lrrrr", "+++--"},
		"frozen or cut off":                   {"Lssssss", "+++++++"},
		"frozen and then killed":              {"Lssrrr", "+++++-"},
		"turned away now and then":            {"LrrsrrLrr", "+++++++++"},
		"its machine goes down after it":      {"Lrrrss", "+++---"},
		"behind a firewall that comes & goes": {"LrrrLrrrrLrrr", "+++-+++++++++"},
	} {
		small, now, got := worker("small", protocol.StateUnhealthy, 512, "m"), time.Now(), ""
		for _, event := range c[0] {
			if now = now.Add(time.Second); event == 'L' {
				small.absence.noteLink()
			} else {
				small.absence.noteDial(event == 'r', now)
			}
			view := new(View).Next([]*Worker{small, worker("large", ready, 4096, "m")}, Bounds{}, now)
			got += map[string]string{"m=512/1": "+", "m=4096/1": "-"}[describe(view)]
		}
		if got != c[1] {
			t.Errorf("%s: %s gave %s, want %s", name, c[0], got, c[1])
		}
	}
}

func TestOnlyAClosedPortOrAnotherProcessTurnsADialAway(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	addr, failed := listener.Addr().String(), errors.New("the dial failed")
	if isTurnedAway(t.Context(), addr, failed) {
		t.Error("a port that accepts and says nothing, as a frozen worker's does, turns the dial away")
	}
	if !isTurnedAway(t.Context(), addr, errOtherProcess) {
		t.Error("another process does not turn the dial away")
	}
	_ = listener.Close()
	if !isTurnedAway(t.Context(), addr, failed) {
		t.Error("a closed port does not turn the dial away")
	}
	timedOut, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	if isTurnedAway(timedOut, addr, failed) {
		t.Error("no answer in time turns the dial away")
	}
}

func TestAWorkerIsGoneOnceAnotherHasLinkedAtItsAddress(t *testing.T) {
	at := func(addr string, conn *link.Conn) *peer {
		return &peer{Worker: Worker{Addr: addr, Conn: conn}, everLinked: true}
	}
	peers := map[string]*peer{"replaced": at("a:1", nil), "next": at("a:1", &link.Conn{}), "silent": at("a:2", nil), "unheard": at("a:2", nil)}
	markReplaced(peers)
	for name, p := range peers {
		if p.absence.gone != (name == "replaced") {
			t.Errorf("%s is gone: %v", name, p.absence.gone)
		}
	}
}
