package api

import "golang.org/x/sys/unix"

// pollHangUp asks whether the peer has stopped sending, even behind bytes that are still unread.
const pollHangUp = unix.POLLRDHUP
