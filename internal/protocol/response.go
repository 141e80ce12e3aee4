package protocol

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// ResponseID names a response of /v1/responses, which lives in the engine that made it.
// An id of ours carries a hash of the worker's name and one of its owner's, so any
// router finds it, and knows who may read it, without keeping anything.
type ResponseID string

const (
	holderPrefix = "resp_fl"
	// ownerMark is in no other part of an id.
	ownerMark = "-"
)

// NewResponseID returns an id for the response to a request that the named worker serves.
func (r *Request) NewResponseID(worker string) ResponseID {
	return ResponseID(holderTag(worker) + strings.ToLower(rand.Text()) + ownerTag(r.Owner))
}

// NamesHolder reports whether the id has the form of ours.
func (id ResponseID) NamesHolder() bool { return strings.HasPrefix(string(id), holderPrefix) }

// HeldBy reports whether the id was made for the named worker.
func (id ResponseID) HeldBy(worker string) bool {
	return strings.HasPrefix(string(id), holderTag(worker))
}

// OwnedBy reports whether the id was made for the named API key. "" has those that
// were made for no one, or that a client or an engine chose.
func (id ResponseID) OwnedBy(owner string) bool {
	if owner == "" {
		return !id.NamesHolder() || !strings.Contains(string(id), ownerMark)
	}
	return id.NamesHolder() && strings.HasSuffix(string(id), ownerTag(owner))
}

// FitsPath reports whether the id can stand in a path without leading to another route.
func (id ResponseID) FitsPath() bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	return id != "" && len(id) <= 200 && strings.Trim(string(id), allowed) == ""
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
