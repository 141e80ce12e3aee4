package engine

import (
	"net/http"

	"flotilla/internal/protocol/apierror"
)

// NoSalt refuses a request with OtherSalts on a route where the engine would reuse
// another key's prefix. remedy says what else the client or the operator can do.
func NoSalt(name, path, remedy string) error {
	return Refusal(apierror.New(http.StatusBadRequest,
		"On %s, %s cannot keep the cached prompts of different API keys apart. %s, or give the router --share-prefix-cache.", path, name, remedy))
}
