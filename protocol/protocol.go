// Package protocol defines what routers and workers say to each other.
//
// A router opens two kinds of stream on its link to a worker:
//
//	watch:  -> Watch          <- Status and Load, whenever they change
//	call:   -> Request, Body  <- any number of Event and Tokens, then End
//
// Closing a call's stream cancels it. Structured messages are MessagePack maps.
// A receiver skips the keys and the kinds that it does not know, so adding one
// needs no new Version as long as its absence keeps the old meaning.
package protocol

const (
	// Version is the newest protocol version that this release speaks.
	Version = 1
	// OldestVersion is the oldest. It stays at or below the previous release's
	// Version, so that a fleet upgrades one process at a time.
	OldestVersion = 1
)

// MaxReply is the size of the largest reply body or stream event, in bytes.
const MaxReply = 256 << 20

// Kind says what a message holds.
type Kind byte

// The kinds of message.
const (
	KindWatch   Kind = 1 // empty
	KindStatus  Kind = 2
	KindLoad    Kind = 3
	KindRequest Kind = 4
	KindBody    Kind = 5 // the client's bytes
	KindEvent   Kind = 6 // bytes for the client that hold no output, such as the role
	KindTokens  Kind = 7 // bytes for the client that hold output
	KindEnd     Kind = 8
)

// Message is a structured message.
type Message interface {
	MarshalMsg([]byte) ([]byte, error)
}

// Encode returns the wire form of a message.
func Encode(message Message) []byte {
	data, _ := message.MarshalMsg(nil) // no field of ours can fail to encode
	return data
}
