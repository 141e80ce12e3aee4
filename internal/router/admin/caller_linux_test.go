package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
)

func TestACallerIsKnownOnlyWhileItHoldsItsConnection(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
			if err != nil {
				t.Skip(err)
			}
			defer listener.Close()
			client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
			if err != nil {
				t.Fatal(err)
			}
			request := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, listener.Addr()), http.MethodPost, "/workers", nil)
			request.RemoteAddr = client.LocalAddr().String()

			if user, err := callingUser(request); err != nil || user != os.Geteuid() {
				t.Errorf("the caller is %d, %v", user, err)
			}
			_ = client.CloseWrite()
			if refusal := checkLocalCaller(request); refusal != nil {
				t.Errorf("a caller that has finished sending was refused: %s", refusal.Body())
			}
			_ = client.Close()
			if user, err := callingUser(request); !errors.Is(err, errNoCaller) || checkLocalCaller(request) == nil {
				t.Errorf("a caller that has left passes for user %d, %v", user, err)
			}
		})
	}
}
