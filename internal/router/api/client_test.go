package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestAWriteThatNobodyReadsEndsInBothProtocols(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		cut := make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(cut)
			c := newClient(w, 500*time.Millisecond)
			defer c.finish(r)
			for c.writeAndFlush(make([]byte, maxWrite)) == nil {
			}
		}))
		server.EnableHTTP2 = http2
		startSealed(server)
		response, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		<-cut
		if _, err := io.Copy(io.Discard, response.Body); err == nil || (response.ProtoMajor == 2) != http2 {
			t.Errorf("the answer in %s ended with %v", response.Proto, err)
		}
		_ = response.Body.Close()
		server.Close()
	}
}
