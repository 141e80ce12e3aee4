package link

import (
	"bytes"
	"context"
	"testing"
)

func TestAMessageJoinsTheBatchThatIsLeaving(t *testing.T) {
	scheduled := 0
	conn := newConn(testConfig("worker"), func(*Conn) { scheduled++ })
	conn.peer.Window = 256
	stream := open(t, conn)
	stream.BeforeBatch(func() { stream.TrySend(1, []byte("news")) })
	flush := func() (batches [][]byte) {
		conn.signal(framePing, nil)
		_ = conn.flush(func(_ string, batch []byte) error {
			batches = append(batches, bytes.Clone(batch))
			return nil
		})
		return batches
	}
	if batches := flush(); scheduled != 1 || len(batches) != 1 || !bytes.HasSuffix(batches[0], []byte("news")) {
		t.Errorf("%d sends were asked for, and these made: %q", scheduled, batches)
	}
	if stream.TrySend(1, make([]byte, maxFragment+1)) || !stream.TrySend(1, make([]byte, 256)) || stream.TrySend(1, nil) {
		t.Error("TrySend does not keep to one frame and to the credit")
	}
	stream.BeforeBatch(func() { t.Error("a stream that has ended is asked for news") })
	stream.Close()
	flush()
}

func TestAHeartbeatCarriesNewsOnAnIdleLink(t *testing.T) {
	conn, listener := connect(t, false, func(ctx context.Context, stream *Stream) {
		stream.BeforeBatch(func() { stream.TrySend(1, []byte("news")) })
		<-ctx.Done()
	})
	defer listener.Close()
	if _, data, err := open(t, conn).Receive(); err != nil || string(data) != "news" {
		t.Errorf("%q: %v", data, err)
	}
}
