package protocol

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A response of /v1/responses lives in the engine that made it. Its id carries a
// hash of the worker's name and one of its owner's, so any router finds it, and
// knows who may read it, without keeping anything.
const (
	holderPrefix = "resp_fl"
	// ownerMark is in no other part of an id.
	ownerMark = "-"
)

// NewResponseID returns an id for a response that the named worker will hold.
// owner is the name of the API key that may read it, or "".
func NewResponseID(worker, owner string) string {
	return holderTag(worker) + strings.ToLower(rand.Text()) + ownerTag(owner)
}

// NamesHolder reports whether a response id has the form of NewResponseID's.
func NamesHolder(id string) bool { return strings.HasPrefix(id, holderPrefix) }

// Holds reports whether a response id was made for the named worker.
func Holds(worker, id string) bool { return strings.HasPrefix(id, holderTag(worker)) }

// Owns reports whether a response id was made for the owner. "" has those that
// were made for no one, or that a client or an engine chose.
func Owns(owner, id string) bool {
	if owner == "" {
		return !NamesHolder(id) || !strings.Contains(id, ownerMark)
	}
	return NamesHolder(id) && strings.HasSuffix(id, ownerTag(owner))
}

func holderTag(worker string) string {
	return fmt.Sprintf("%s%012x", holderPrefix, xxhash.Sum64String(worker)>>16)
}

func ownerTag(owner string) string {
	if owner == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(owner))
	return fmt.Sprintf("%s%x", ownerMark, sum[:8])
}
