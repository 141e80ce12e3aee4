// Package adminclient calls a router's admin port.
package adminclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
)

const pollInterval = 100 * time.Millisecond

// Client calls one router.
type Client struct {
	base string
	key  string
	http *http.Client
}

// New returns a client for the admin port at a URL, or at host:port. key may be "".
func New(base, key string) *Client {
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	return &Client{base: strings.TrimRight(base, "/"), key: strings.TrimSpace(key), http: &http.Client{Timeout: 15 * time.Second}}
}

// Order gives the named worker an order.
func (c *Client) Order(ctx context.Context, worker string, order protocol.Command) error {
	_, err := c.call(ctx, http.MethodPost, "/workers/"+url.PathEscape(worker)+"/"+string(order))
	return err
}

type worker struct {
	Name  string         `json:"name"`
	State protocol.State `json:"state"`
	// Sequences counts the requests of all routers.
	Sequences int `json:"sequences"`
}

// AwaitEmpty returns when the named worker takes no work and has none, or has left.
func (c *Client) AwaitEmpty(ctx context.Context, name string) error {
	for {
		body, err := c.call(ctx, http.MethodGet, "/workers")
		if err != nil {
			return err
		}
		var list struct{ Workers []worker }
		if err := json.Unmarshal(body, &list); err != nil {
			return fmt.Errorf("read /workers: %w", err)
		}
		if !slices.ContainsFunc(list.Workers, func(w worker) bool { return w.Name == name && w.Sequences > 0 && w.State != protocol.StateReady }) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func (c *Client) call(ctx context.Context, method, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, nil)
	if err != nil {
		return nil, fmt.Errorf("--admin-url: %w", err)
	}
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; name a router's admin port with --admin-url", err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = errors.New(cmp.Or(gjson.GetBytes(body, "error.message").Str, c.base+" answered "+response.Status+"; is it a router's admin port?"))
	}
	return body, err
}
