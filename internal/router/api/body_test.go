package api

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/iotest"

	"flotilla/internal/router/budget"
)

func TestABodyArrivesWholeAndCountedAtEverySizeUpToTheLimit(t *testing.T) {
	const limit = 3*maxPiece + 5
	s, sent := &Server{Config: Config{MaxPayloadSize: limit}}, make([]byte, limit+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for _, edge := range []int{1, firstBuffer, maxPiece, 2 * maxPiece, limit - 1} {
		for size := edge - 1; size <= edge+1; size++ {
			for _, length := range []int64{int64(size), -1} {
				hold := budget.New(1 << 30).Open(0)
				got, err := s.readAll(iotest.HalfReader(bytes.NewReader(sent[:size])), length, hold)
				if err != nil || !bytes.Equal(got, sent[:size]) || hold.Bytes() < size || hold.Bytes() > size+maxPiece {
					t.Errorf("of %d bytes, announced as %d, %d came and %d are held: %v", size, length, len(got), hold.Bytes(), err)
				}
			}
		}
	}
	if _, err := s.readAll(bytes.NewReader(sent), -1, budget.New(1<<30).Open(0)); !errors.As(err, new(*http.MaxBytesError)) {
		t.Errorf("one byte too many: %v", err)
	}
}
