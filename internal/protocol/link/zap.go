package link

import (
	"crypto/subtle"
	"slices"
	"sync"

	zmq "github.com/pebbe/zmq4"
)

// zapDomains holds the guard of each listener by its domain. It is global because
// ZeroMQ takes one ZAP (RFC 27) responder for all the sockets of a context.
var zapDomains sync.Map

// startZAP starts the responder, which lives as long as the context. Without one,
// CURVE lets in any client that knows the listener's public key.
var startZAP = sync.OnceValue(func() error {
	context, err := zmqContext()
	if err != nil {
		return err
	}
	responder, err := context.NewSocket(zmq.REP)
	if err != nil {
		return err
	}
	if err := responder.Bind("inproc://zeromq.zap.01"); err != nil {
		_ = responder.Close()
		return err
	}
	go answerZAP(responder)
	return nil
})

// answerZAP fails closed: a handshake that gets no answer times out.
func answerZAP(responder *zmq.Socket) {
	for {
		// version, request id, domain, address, identity, mechanism, credentials
		request, err := responder.RecvMessage(0)
		if err != nil {
			return
		}
		status := "400"
		if len(request) == 7 && request[5] == "CURVE" {
			if g, known := zapDomains.Load(request[2]); known && g.(*guard).admits([]byte(request[6])) {
				status = "200"
			}
		}
		// version, request id, status, its text, user id, metadata
		_, _ = responder.SendMessage("1.0", request[1], status, "", "", "")
	}
}

func (g *guard) domain() string { return z85(g.listener[:]) }

// admits reports whether a dialler's public key is that of an accepted key.
func (g *guard) admits(public []byte) bool {
	return slices.ContainsFunc(g.keys(), func(key [32]byte) bool {
		return subtle.ConstantTimeCompare(dialKey(key).PublicKey().Bytes(), public) == 1
	})
}

// dismiss ends a listener's guard.
func (g *guard) dismiss() {
	if g != nil {
		zapDomains.Delete(g.domain())
	}
}
