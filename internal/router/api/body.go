package api

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/klauspost/compress/zstd"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/budget"
)

const (
	// firstBuffer is the most memory that a body gets before any of it has come.
	firstBuffer = 8 << 10
	// maxPiece is the largest buffer for a body of unknown length, until it is whole. Buffers that went
	// on doubling would each need addresses of their own, for a body that may well be refused.
	maxPiece = 1 << 20
	// flateMemory and zstdMemory are about what the decoders take.
	flateMemory = 64 << 10
	zstdWindow  = 8 << 20 // the most that HTTP allows (RFC 9659)
	zstdMemory  = zstdWindow + 2<<20
)

// readBody returns the body, decompressed, with its room taken from the hold.
func (s *Server) readBody(v *visit, hold *budget.Hold) ([]byte, *apierror.Error) {
	v.uploading.Store(true)
	defer v.uploading.Store(false)
	r := v.request
	if refusal := hold.Grow(budget.PerRequest + headerSize(r)); refusal != nil {
		return nil, refusal
	}
	var body []byte
	var err error
	if encoding := strings.ToLower(r.Header.Get("Content-Encoding")); r.ContentLength > s.MaxPayloadSize {
		err = &http.MaxBytesError{}
	} else if encoding == "" || encoding == "identity" {
		body, err = s.readAll(v, r.ContentLength, hold)
	} else {
		body, err = s.decompress(http.MaxBytesReader(v.client.ResponseWriter, io.NopCloser(v), s.MaxPayloadSize), encoding, hold)
	}
	if err == nil {
		return body, nil
	}
	if refusal, ours := errors.AsType[*apierror.Error](err); ours {
		return nil, refusal
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, apierror.New(http.StatusRequestEntityTooLarge,
			"The request body is over the limit of %d bytes, which the router's --max-payload-size sets. That counts after decompression too.",
			s.MaxPayloadSize).Because(apierror.ReasonTooLarge)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, apierror.New(http.StatusRequestTimeout,
			"The request did not arrive within %v, which the router's --read-timeout sets.", s.ReadTimeout).Because(apierror.ReasonTooSlow)
	}
	return nil, apierror.New(http.StatusBadRequest, "The request body could not be read: %v.", err)
}

func (s *Server) decompress(source io.Reader, encoding string, hold *budget.Hold) ([]byte, error) {
	memory := flateMemory
	if encoding == "zstd" {
		memory = zstdMemory
	}
	if refusal := hold.Grow(memory); refusal != nil {
		return nil, refusal
	}
	defer hold.Shrink(memory)
	plain, err := newDecoder(source, encoding)
	if err != nil {
		return nil, err
	}
	defer func() { _ = plain.Close() }() // reading has reported any fault
	return s.readAll(plain, -1, hold)
}

func newDecoder(source io.Reader, encoding string) (io.ReadCloser, error) {
	switch encoding {
	case "gzip", "x-gzip":
		return gzip.NewReader(source)
	case "deflate":
		return zlib.NewReader(source)
	case "zstd":
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, apierror.New(http.StatusUnsupportedMediaType, "The Content-Encoding %.40q is not supported. Use gzip, deflate, zstd or none.", encoding)
}

// readAll reads a body of the given length, which is negative if it is unknown.
// Memory is taken as the bytes come, so a slow or false sender holds four times what it has sent, at most.
func (s *Server) readAll(source io.Reader, length int64, hold *budget.Hold) ([]byte, error) {
	// One byte more than there can be, so that the end is seen without growing again.
	most := int(s.MaxPayloadSize) + 1
	if length >= 0 {
		most = int(length) + 1
	}
	var pieces [][]byte // that came before buffer
	var buffer []byte
	for total := 0; ; {
		if len(buffer) == cap(buffer) {
			more := nextSize(total, most) - total
			if length < 0 {
				more = min(max(total, firstBuffer), maxPiece, most-total)
			}
			if refusal := hold.Grow(more); refusal != nil {
				return nil, refusal
			}
			if length < 0 && total >= maxPiece {
				pieces, buffer = append(pieces, buffer), nil
			}
			buffer = append(make([]byte, 0, len(buffer)+more), buffer...)
		}
		read, err := source.Read(buffer[len(buffer):cap(buffer)])
		switch buffer, total = buffer[:len(buffer)+read], total+read; {
		case total == most:
			return nil, &http.MaxBytesError{}
		case err == io.EOF && pieces == nil: // a wrapped EOF is a body that was cut short
			return buffer, nil
		case err == io.EOF:
			return bytes.Join(append(pieces, buffer), nil), nil
		case err != nil:
			return nil, err
		}
	}
}

// nextSize returns the size of the buffer that follows a full one, on the way to a known size.
// Each is a quarter of the next, so that the copy into the last is small.
func nextSize(full, last int) int {
	size := last
	for size > firstBuffer && size/4 > full {
		size /= 4
	}
	return size
}
