package link

import (
	"crypto/rand"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	zmq "github.com/pebbe/zmq4"

	"flotilla/internal/protocol"
)

// wire joins two connections in place of ZeroMQ and the network. Like those it takes all that it
// is given and keeps the order, but it passes a batch on only when the test says so.
type wire struct {
	from, to  *Conn
	queue     [][]byte
	delivered int
}

func (w *wire) take() {
	synctest.Wait()
	_ = w.from.flush(func(_ string, batch []byte) error {
		w.queue = append(w.queue, slices.Clone(batch))
		return nil
	})
}

// pass delivers one batch, if there is any.
func (w *wire) pass() bool {
	if w.take(); len(w.queue) == 0 {
		return false
	}
	w.delivered += len(w.queue[0])
	w.to.receive(w.queue[0])
	w.queue = w.queue[1:]
	return true
}

// narrowLink has a slow way out and a quick way back.
type narrowLink struct {
	t         *testing.T
	router    *Conn
	accepted  *Stream
	out, back *wire
	reversed  bool
}

// inBothDirections runs a test with the router as the sender, and then with the worker.
func inBothDirections(t *testing.T, test func(*testing.T, *narrowLink)) {
	for name, reversed := range map[string]bool{"to the worker": false, "to the router": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				router := newConn(Config{StartID: "router", Window: 16 << 10, MaxMessage: 16 << 20}, func(*Conn) {})
				worker := newConn(Config{StartID: "worker", Window: 1 << 20, MaxMessage: 16 << 20}, func(*Conn) {})
				defer router.fail(errClosed)
				defer worker.fail(errClosed)
				l := &narrowLink{t: t, router: router, out: &wire{from: router, to: worker}, back: &wire{from: worker, to: router}, reversed: reversed}
				worker.accept = func(s *Stream) { l.accepted = s }
				if reversed {
					l.out, l.back = l.back, l.out
				}
				router.sayHello()
				worker.sayHello()
				l.out.pass()
				l.back.pass()
				test(t, l)
			})
		})
	}
}

// until returns how many bytes went out before done was closed.
func (l *narrowLink) until(done <-chan struct{}) int {
	l.t.Helper()
	for before := l.out.delivered; ; {
		synctest.Wait()
		select {
		case <-done:
			return l.out.delivered - before
		default:
		}
		if back, out := l.back.pass(), l.out.pass(); !back && !out {
			l.t.Fatalf("the link stands still: %v, %v", l.out.from.err(), l.out.to.err())
		}
	}
}

// transfer is a stream that is ready to carry one message out.
type transfer struct{ sender, reader *Stream }

func (l *narrowLink) transfers(count int) (all []transfer) {
	for range count {
		opened := open(l.t, l.router)
		for l.out.pass() || l.back.pass() {
		}
		if l.reversed {
			all = append(all, transfer{l.accepted, opened})
		} else {
			all = append(all, transfer{opened, l.accepted})
		}
	}
	return all
}

var zeros = make([]byte, 10<<20)

func (x transfer) send(size int) {
	go func() { _ = x.sender.Send(protocol.KindBody, zeros[:size]) }()
	synctest.Wait()
}

// start returns a channel that is closed when the message has been read.
func (x transfer) start(size int) <-chan struct{} {
	x.send(size)
	done := make(chan struct{})
	go func() {
		if _, data, err := x.reader.Receive(); err == nil && len(data) == size {
			close(done)
		}
	}()
	return done
}

func TestSmallMessagesAndPingsOvertakeLargeOnes(t *testing.T) {
	inBothDirections(t, func(t *testing.T, l *narrowLink) {
		streams := l.transfers(102)
		first := streams[0].start(3 << 20)
		for _, x := range streams[1:100] {
			x.start(3 << 20)
		}
		l.until(first)
		const allowed = maxBulk + 2*batchSize
		if waited := l.until(streams[100].start(2 << 10)); waited > allowed {
			t.Errorf("a small message waited for %d bytes", waited)
		}
		// It needs credit, and so a second pass through the queue.
		if waited := l.until(streams[101].start(100 << 10)); waited > 3*allowed {
			t.Errorf("a long prompt waited for %d bytes", waited)
		}
		l.out.from.beat()
		l.out.take()
		if ahead := len(slices.Concat(l.out.queue...)); ahead > allowed {
			t.Errorf("a ping waits for %d bytes", ahead)
		}
	})
}

func TestShorterMessagesDoNotStarveALongerOne(t *testing.T) {
	inBothDirections(t, func(t *testing.T, l *narrowLink) {
		streams := l.transfers(200)
		longest := streams[0].start(4 << 20)
		for _, x := range streams[1:] {
			x.start(200 << 10)
		}
		if took := l.until(longest); took > 3*(4<<20) {
			t.Errorf("4 MiB took the time of %d bytes", took)
		}
	})
}

func TestMessagesThatNobodyReadsLeaveTheirRoomToOthers(t *testing.T) {
	inBothDirections(t, func(_ *testing.T, l *narrowLink) {
		streams := l.transfers(121)
		for i, x := range streams[1:] {
			x.send(10 << 20)
			switch i % 3 {
			case 0:
				x.reader.Close()
			case 1:
				x.sender.Close()
			}
		}
		l.until(streams[0].start(10 << 20))
	})
}

func TestAFloodOfBatchesDoesNotKeepBackWhatIsToBeSent(t *testing.T) {
	busy, err1 := newSocket(zmq.PAIR)
	peer, err2 := newSocket(zmq.PAIR)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	defer busy.close()
	defer peer.close()
	endpoint := "inproc://" + rand.Text()
	if err := errors.Join(busy.zmq.Bind(endpoint), peer.zmq.Connect(endpoint), peer.send("", []byte("first"))); err != nil {
		t.Fatal(err)
	}
	newConn(testConfig("busy"), busy.schedule).beat()
	// The peer has another batch ready whenever one is taken, until it hears a ping.
	received, heard := 0, false
	peer.receive = func(string, []byte) { heard = true }
	busy.receive = func(string, []byte) {
		peer.do(func() {})
		if received++; !heard && received < 1000 {
			_ = peer.send("", []byte("more"))
		}
	}
	if busy.do(func() {}); !heard {
		t.Errorf("no ping went out during %d batches", received)
	}
}
