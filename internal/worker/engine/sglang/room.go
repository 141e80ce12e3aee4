package sglang

import (
	"crypto/rand"
	"encoding/binary"
	"regexp"
	"strconv"

	"flotilla/internal/protocol/jsonedit"
)

// room is the number under which two servers meet over a prompt. Further prompts of a list take the following numbers.
// Whoever names a room gets its cache, so each call has a new one that nobody can guess.
type room int

// roomsPerCall is more than any request has prompts.
const roomsPerCall = 1 << 24

// newRoom is never 0, which SGLang takes for a cache that has not arrived.
func newRoom() room {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return room(binary.LittleEndian.Uint64(random[:])>>2) + 1
}

// book makes a request meet its other half.
func (r room) book(body *jsonedit.Object, at bootstrap) {
	body.Set("bootstrap_host", jsonedit.String(at.Host))
	body.Set("bootstrap_port", jsonedit.Int(at.Port))
	body.Set("bootstrap_room", jsonedit.Int(int(r)))
	if at.Rank != nil {
		body.Set("disagg_prefill_dp_rank", jsonedit.Int(*at.Rank)) // or else the room's number would choose the rank
	}
}

// skipPrefill makes a decode server go on from whatever its memory holds. Only the answer's token counts mean anything.
// The host is SGLang's marker for that: it dials nothing, and keeps such a request out of its prefix cache.
func skipPrefill(body *jsonedit.Object) {
	newRoom().book(body, bootstrap{Host: "2.2.2.2"})
	body.Set("cache_salt", jsonedit.String(rand.Text()))
}

var (
	failedRoom = regexp.MustCompile(`bootstrap_room=(\d+)`)
	// quotedBooking is in the refusals that quote the whole request.
	quotedBooking = regexp.MustCompile(`(, )?'(bootstrap_(host|port|room)|disagg_prefill_dp_rank)': ('[^']*'|\d+)`)
)

// failedIn reports whether an error's text is about this room's transfer. Neither its status nor its shape tells that.
func (r room) failedIn(text []byte) bool {
	found := failedRoom.FindSubmatch(text)
	if found == nil {
		return false
	}
	number, _ := strconv.Atoi(string(found[1]))
	return room(number) >= r && room(number) < r+roomsPerCall
}
