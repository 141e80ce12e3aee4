package engine

import (
	"errors"
	"syscall"
)

// Shortage names what the worker itself has run out of, if that is what err is due to,
// with what to do about it. Such an error says nothing about the engine.
func Shortage(err error) string {
	switch {
	case errors.Is(err, syscall.EMFILE):
		return "file descriptors; raise its limit (ulimit -n, or LimitNOFILE under systemd)"
	case errors.Is(err, syscall.ENFILE):
		return "the machine's file descriptors; raise fs.file-max"
	case errors.Is(err, syscall.ENOBUFS), errors.Is(err, syscall.ENOMEM):
		return "memory for sockets"
	}
	return ""
}
