package link

import (
	"slices"
	"testing"
	"testing/synctest"

	"flotilla/internal/protocol"
)

// expressRig is a stream whose reader is waiting, on a connection without a socket.
type expressRig struct {
	conn            *Conn
	expressed, read []string
}

func newExpressRig(t *testing.T) *expressRig {
	r := &expressRig{conn: newConn(testConfig("router"), func(*Conn) {})}
	r.conn.peer.Window = 256
	stream := open(t, r.conn)
	stream.Express = func(_ protocol.Kind, data []byte) bool {
		taken := string(data) != "refused"
		if taken {
			r.expressed = append(r.expressed, string(data))
		}
		return taken
	}
	go func() {
		for {
			_, data, err := stream.Receive()
			if err != nil {
				return
			}
			r.read = append(r.read, string(data))
		}
	}()
	t.Cleanup(stream.Close)
	synctest.Wait()
	return r
}

// drain delivers messages that were waiting together.
func (r *expressRig) drain(messages ...string) {
	var batch []byte
	for _, message := range messages {
		batch = appendFrame(batch, frameMessage, 1, []byte{1}, []byte(message))
	}
	r.conn.drain++
	r.conn.receive(batch)
	synctest.Wait()
}

func TestExpressTakesOnlyLoneMessagesAndKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newExpressRig(t)
		r.drain("a")
		r.drain("b", "c", "d")
		r.drain("refused", "e")
		r.drain("f")
		if !slices.Equal(r.expressed, []string{"a", "b", "f"}) || !slices.Equal(r.read, []string{"c", "d", "refused", "e"}) {
			t.Errorf("Express took %q and the reader %q", r.expressed, r.read)
		}
	})
}

func TestExpressEarnsCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newExpressRig(t)
		for range 100 {
			r.drain("far more than the window in all")
		}
		if err := r.conn.err(); err != nil || len(r.expressed) != 100 {
			t.Errorf("Express took %d: %v", len(r.expressed), err)
		}
	})
}
