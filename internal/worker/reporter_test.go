package worker

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/link"
	"flotilla/internal/worker/cache"
	"flotilla/internal/worker/ledger"
	"flotilla/internal/worker/notify"
)

func TestNewsThatIsTooLargeToRideFollowsInOrder(t *testing.T) {
	books, held := ledger.New(func() {}), cache.New()
	held.Follow(1, 1<<24)
	books.Watch("other", notify.NewSignal())
	config := link.Config{StartID: "either", Window: 16 << 10, MaxMessage: 1 << 20}
	listener, err := link.Listen(netip.MustParseAddrPort("127.0.0.1:0"), config, func(ctx context.Context, stream *link.Stream) {
		r := newReporter(stream, books, held)
		defer r.close()
		for r.report(&protocol.Status{}) == nil && ctx.Err() == nil {
			select {
			case <-r.wake:
			case <-ctx.Done():
			}
		}
	})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	defer listener.Close()
	conn, err := link.Dial(t.Context(), listener.Addr(), config)
	must(err)
	defer conn.Close()
	stream, err := conn.Open()
	must(err)
	_, err = receive(stream, protocol.KindStatus)
	must(err)

	body, err := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":"` + strings.Repeat("word ", 1<<20) + `"}]}`))
	must(err)
	request := &protocol.Request{Work: protocol.Work{Sequences: 1, ContextTokens: 1 << 20, Streamed: true}}
	held.Begin("other", request, protocol.DialectChat, body).Prefilled()
	_, err = books.Admit("other", request.Work)
	must(err)

	kind, data, err := stream.Receive()
	if must(err); kind != protocol.KindCache || len(data) <= 32<<10 {
		t.Fatalf("the first news is %d bytes of kind %d", len(data), kind)
	}
	data, err = receive(stream, protocol.KindLoad)
	must(err)
	var load protocol.Load
	if must(protocol.Decode(data, &load)); load.Requests != 1 {
		t.Errorf("the load is %+v", load)
	}
}
