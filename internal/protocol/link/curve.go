package link

import (
	"crypto/ecdh"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	zmq "github.com/pebbe/zmq4"
)

const (
	// handshakeTimeout is how long a stranger can hold a connection, and with it
	// one ZeroMQ frame of up to maxBatch bytes.
	handshakeTimeout = 5 * time.Second
	proofSize        = 16

	// handshakeFailures are the events of a peer that did not get in.
	handshakeFailures = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)

// ErrSecret is wrapped by the error of a link whose ends share no key, or no longer do.
var ErrSecret = errors.New("no cluster secret in common")

// Keys returns the keys that the fleet shares at present, at least one. The
// first is dialled with, and all are accepted. It must not block.
type Keys func() [][32]byte

// PublicKey identifies one listener. A dialler must learn it over a channel that it trusts.
type PublicKey [32]byte

// purpose keeps apart what is derived from one shared key.
type purpose string

const (
	purposeDialKey       purpose = "dialler's CURVE key"
	purposeDiallerProof  purpose = "dialler's proof"
	purposeListenerProof purpose = "listener's proof"
)

func derive(key [32]byte, why purpose, subject []byte) []byte {
	mac := hmac.New(sha256.New, key[:])
	mac.Write([]byte(why + "\x00"))
	mac.Write(subject)
	return mac.Sum(nil)
}

func dialKey(key [32]byte) *ecdh.PrivateKey {
	private, _ := ecdh.X25519().NewPrivateKey(derive(key, purposeDialKey, nil)) // any 32 bytes are a key
	return private
}

// guard keeps a connection to peers that hold an accepted key. A nil guard lets anyone in.
//
// CURVE checks a key once, at the handshake, but keys rotate under links that
// must stay up. So with each hello and heartbeat an end proves every key that it
// holds, and a link lasts while the latest proofs include one of an accepted key.
// A proof names its direction and the listener, so it is worth nothing elsewhere.
type guard struct {
	keys         Keys
	listener     PublicKey
	ours, theirs purpose
}

func (g *guard) proofs() (proofs []byte) {
	if g == nil {
		return nil
	}
	for _, key := range g.keys() {
		proofs = append(proofs, derive(key, g.ours, g.listener[:])[:proofSize]...)
	}
	return proofs
}

func (g *guard) accepts(proofs []byte) bool {
	if g == nil {
		return true
	}
	for _, key := range g.keys() {
		want := derive(key, g.theirs, g.listener[:])[:proofSize]
		for proof := range slices.Chunk(proofs, proofSize) {
			if hmac.Equal(proof, want) {
				return true
			}
		}
	}
	return false
}

// secureDialler makes a socket that has not connected yet a CURVE client, if there are keys.
func secureDialler(raw *zmq.Socket, keys Keys, listener PublicKey) (*guard, error) {
	if keys == nil {
		return nil, nil
	}
	private := dialKey(keys()[0])
	public, _ := ecdh.X25519().NewPublicKey(listener[:]) // only the length is checked
	if _, err := private.ECDH(public); err != nil {
		return nil, fmt.Errorf("%w: the peer has no usable public key", ErrSecret)
	}
	err := errors.Join(raw.SetCurveServerkey(z85(listener[:])),
		raw.SetCurvePublickey(z85(private.PublicKey().Bytes())), raw.SetCurveSecretkey(z85(private.Bytes())))
	return &guard{keys: keys, listener: listener, ours: purposeDiallerProof, theirs: purposeListenerProof}, explainCurve(err)
}

// secureListener makes a socket that is not bound yet a CURVE server with a new key
// pair, if there are keys. Whoever gets a guard must dismiss it.
func secureListener(raw *zmq.Socket, keys Keys) (*guard, error) {
	if err := raw.SetHandshakeIvl(handshakeTimeout); err != nil || keys == nil {
		return nil, err
	}
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	g := &guard{keys: keys, listener: PublicKey(private.PublicKey().Bytes()), ours: purposeListenerProof, theirs: purposeDiallerProof}
	if err := errors.Join(raw.SetCurveServer(1), raw.SetCurveSecretkey(z85(private.Bytes())), raw.SetZapDomain(g.domain())); err != nil {
		return nil, explainCurve(err)
	}
	if err := startZAP(); err != nil {
		return nil, fmt.Errorf("start ZeroMQ's authentication: %w", err)
	}
	zapDomains.Store(g.domain(), g)
	return g, nil
}

func z85(key []byte) string { return zmq.Z85encode(string(key)) }

func explainCurve(err error) error {
	if err != nil && !zmq.HasCurve() {
		return errors.New("this libzmq was built without CURVE, which a cluster secret needs; install one that has it")
	}
	return err
}

// PublicKey returns what a dialler needs in Config.ListenerKey. It is zero without Config.Keys.
func (l *Listener) PublicKey() PublicKey {
	if l.guard == nil {
		return PublicKey{}
	}
	return l.guard.listener
}

// vouched reports whether the peer still holds an accepted key, or has yet to say hello.
func (c *Conn) vouched() bool {
	c.mu.Lock()
	proofs := c.peerProofs
	c.mu.Unlock()
	return proofs == nil || c.guard.accepts(proofs)
}

// turnAway ends the connection of a peer that has no place in the fleet.
func (c *Conn) turnAway(cause error) {
	if c.err() == nil && c.config.OnRefused != nil {
		c.config.OnRefused(cause)
	}
	c.fail(cause)
}
