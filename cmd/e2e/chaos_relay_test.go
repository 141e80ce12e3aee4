package e2e

import (
	"net"
	"regexp"
	"slices"
	"sync"
	"testing"
)

// relay is the network in front of one worker. It listens on the address that
// the worker advertises and forwards to the one that it binds, so traffic can be
// cut without root. As in a real partition, a cut closes nothing: datagrams
// vanish, and a stream's bytes and its end arrive when the cut is over.
type relay struct {
	mu      sync.Mutex
	changed *sync.Cond
	cutOff  func(router string) bool // nil while all traffic passes
	routers []string                 // the start id of each open link
}

// linkHello finds out which router dialled, since all have one source address. The
// fleet runs with --insecure so that it can be read.
var linkHello = regexp.MustCompile(`"start_id":"(\w+)","window"`)

// everyone cuts all that is sent to a worker: every router's link, and gossip.
func everyone(string) bool { return true }

func startRelay(t *testing.T, advertised, bound string) *relay {
	t.Helper()
	r := &relay{}
	r.changed = sync.NewCond(&r.mu)
	t.Cleanup(r.heal)
	for _, port := range []string{stormGossipPort, stormLinkPort} {
		listener, err := net.Listen("tcp", advertised+":"+port)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for {
				caller, err := listener.Accept()
				if err != nil {
					return
				}
				go r.forwardStream(caller, bound+":"+port)
			}
		}()
	}
	socket, err := net.ListenPacket("udp", advertised+":"+stormGossipPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	target, err := net.ResolveUDPAddr("udp", bound+":"+stormGossipPort)
	if err != nil {
		t.Fatal(err)
	}
	go r.forwardDatagrams(socket, target)
	return r
}

// cut stops the connections for which cutOff is true. It is given the start id
// of a link's router, and "" for gossip.
func (r *relay) cut(cutOff func(router string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutOff = cutOff
	r.changed.Broadcast()
}

func (r *relay) heal() { r.cut(nil) }

// linkedRouters returns the start ids of the routers with an open link, oldest link first.
func (r *relay) linkedRouters() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.routers)
}

func (r *relay) forwardDatagrams(socket net.PacketConn, target net.Addr) {
	for buffer := make([]byte, 64<<10); ; {
		n, _, err := socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		r.mu.Lock()
		lost := r.cutOff != nil && r.cutOff("")
		r.mu.Unlock()
		if !lost {
			_, _ = socket.WriteTo(buffer[:n], target)
		}
	}
}

func (r *relay) forwardStream(caller net.Conn, target string) {
	defer caller.Close()
	worker, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer worker.Close()

	router := "" // guarded by r.mu
	pump := func(to, from net.Conn) {
		// Passing on only the end of the data lets the other direction finish.
		defer func() { _ = to.(*net.TCPConn).CloseWrite() }()
		for buffer := make([]byte, 16<<10); ; {
			n, readErr := from.Read(buffer)
			r.mu.Lock()
			if router == "" && from == caller {
				if hello := linkHello.FindSubmatch(buffer[:n]); hello != nil {
					router = string(hello[1])
					r.routers = append(r.routers, router)
				}
			}
			for r.cutOff != nil && r.cutOff(router) {
				r.changed.Wait()
			}
			r.mu.Unlock()
			if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
				return
			}
		}
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { pump(worker, caller) })
	pumps.Go(func() { pump(caller, worker) })
	pumps.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.routers, router); i >= 0 {
		r.routers = slices.Delete(r.routers, i, i+1)
	}
}
