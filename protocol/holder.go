package protocol

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A response of /v1/responses lives in the engine that made it. Its id carries a
// hash of the worker's name, so any router finds it without keeping anything.
const holderPrefix = "resp_fl"

// NewResponseID returns an id for a response that the named worker will hold.
func NewResponseID(worker string) string {
	return holderTag(worker) + strings.ToLower(rand.Text())
}

// NamesHolder reports whether a response id was made by NewResponseID.
func NamesHolder(id string) bool { return strings.HasPrefix(id, holderPrefix) }

// Holds reports whether a response id was made for the named worker.
func Holds(worker, id string) bool { return strings.HasPrefix(id, holderTag(worker)) }

func holderTag(worker string) string {
	return fmt.Sprintf("%s%012x", holderPrefix, xxhash.Sum64String(worker)>>16)
}
