//go:build !linux

package api

import "golang.org/x/sys/unix"

const pollHangUp = unix.POLLHUP
