package link

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	encodingPlain byte = 0
	encodingZstd  byte = 1

	sampleSize = 8 << 10
)

// Both are safe for concurrent use, and fail to build only on a bad option.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
		return d
	})
)

// compress compresses a large message if a sample from its middle shrinks by a
// third. Text does. Images in base64 shrink by a quarter, which does not pay.
func compress(data []byte) ([]byte, byte) {
	sample := data[len(data)/2:][:sampleSize]
	if len(encoder().EncodeAll(sample, nil)) > sampleSize*2/3 {
		return data, encodingPlain
	}
	return encoder().EncodeAll(data, make([]byte, 0, len(data)/2)), encodingZstd
}

func decode(data []byte, encoding byte, admit func(size uint64) error) ([]byte, error) {
	if encoding == encodingPlain {
		return data, nil
	}
	var header zstd.Header
	if encoding != encodingZstd || header.Decode(data) != nil || !header.HasFCS {
		return nil, errMalformed
	}
	if err := admit(header.FrameContentSize); err != nil {
		return nil, err
	}
	plain, err := decoder().DecodeAll(data, make([]byte, 0, header.FrameContentSize))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return plain, nil
}
