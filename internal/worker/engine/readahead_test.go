package engine

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

type closeNoter struct {
	io.Reader
	closed bool
}

func (c *closeNoter) Close() error {
	c.closed = true
	return nil
}

func TestAStreamThatIsReadAheadClosesWithoutItsReader(t *testing.T) {
	large := `{"text":"` + strings.Repeat("a", 1<<20) + `"}`
	for _, c := range []struct {
		sent, received int
		code           string
	}{{3, 3, ""}, {maxAhead>>20 + 2, 1, "408"}} {
		synctest.Test(t, func(t *testing.T) {
			body := &closeNoter{Reader: strings.NewReader(strings.Repeat("data: "+large+"\n\n", c.sent))}
			answer, _ := ReadAhead(t.Context(), Request{SaltsInUse: true}, func(ctx context.Context) (Call, error) {
				return NewCall(ctx, &http.Response{Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}), nil
			})
			defer answer.Close()
			if synctest.Wait(); !body.closed {
				t.Errorf("a stream of %d events is still open", c.sent)
			}
			for range c.received {
				if event, err := answer.Next(); err != nil || string(event.JSON.Get("error").Get("code")) != c.code {
					t.Fatalf("a stream of %d events lacks one with the error code %q: %v", c.sent, c.code, err)
				}
			}
			if _, err := answer.Next(); !errors.Is(err, io.EOF) {
				t.Errorf("a stream of %d events ends with %v", c.sent, err)
			}
		})
	}
}
