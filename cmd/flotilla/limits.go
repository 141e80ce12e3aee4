package main

import (
	"cmp"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"flotilla/internal/router"
)

const defaultHeldBytes = 2 << 30

// limitFlags bound what a client can cost a router.
type limitFlags struct {
	MaxPayloadSize byteCount     `default:"128MiB" placeholder:"BYTES" help:"Largest request body, also after decompression."`
	MaxHeaderSize  byteCount     `default:"32KiB" placeholder:"BYTES" help:"Most bytes of a request's URL and headers."`
	MaxSequences   int           `default:"16384" help:"Most prompts times n in one request."`
	MaxHeldBytes   byteCount     `placeholder:"BYTES" help:"Most memory that all requests and replies hold together; waiting requests may take half. Default: the least of 2 GiB, 3/8 of a container's limit, and 1/4 of what ulimit -v or -d leaves free."`
	ReadTimeout    time.Duration `default:"5m" help:"How long a client may take to send a request."`
	WriteTimeout   time.Duration `default:"5m" help:"How long a client may leave its answer unread; 0 is for ever."`
}

func (f *limitFlags) validate() error {
	switch {
	case f.MaxPayloadSize < 1 || f.MaxPayloadSize > 1<<30:
		return errors.New("--max-payload-size must be between 1 byte and 1GiB")
	case f.MaxHeaderSize < 1<<10 || f.MaxHeaderSize > 1<<24:
		return errors.New("--max-header-size must be between 1KiB and 16MiB")
	case f.MaxSequences < 1 || f.MaxSequences > 1<<20:
		return errors.New("--max-sequences must be between 1 and 1048576")
	case f.MaxHeldBytes != 0 && f.MaxHeldBytes < 1<<20:
		return errors.New("--max-held-bytes must be at least 1MiB")
	case f.ReadTimeout <= 0:
		return errors.New("--read-timeout must be more than 0, such as 5m")
	}
	return nil
}

// apply also fits the garbage collector to the memory that there is.
func (f *limitFlags) apply(config *router.Config, hostsWorkers bool, log *slog.Logger) {
	fitContainer(log)
	free := freeAddressSpace()
	// The other half is for garbage, and for buffers that are not counted.
	held := min(defaultHeldBytes, debug.SetMemoryLimit(-1)/2, free/4)
	if hostsWorkers { // which have copies of their own
		held = min(held, free/8)
	}
	fitAddressSpace(free)
	config.MaxHeldBytes = cmp.Or(int64(f.MaxHeldBytes), held)
	config.MaxPayloadSize, config.MaxHeaderSize, config.MaxSequences = int64(f.MaxPayloadSize), int(f.MaxHeaderSize), f.MaxSequences
	config.ReadTimeout, config.WriteTimeout = f.ReadTimeout, f.WriteTimeout
}
