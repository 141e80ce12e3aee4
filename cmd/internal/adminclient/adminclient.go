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
	"flotilla/internal/router/admin"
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

// Status is a router's status.
type Status struct {
	admin.StatusDocument
	// JSON is the document as it came, with any fields that a newer router adds.
	JSON []byte `json:"-"`
}

// Status reads the router's status.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	body, err := c.call(ctx, http.MethodGet, "/status")
	if err != nil {
		return nil, err
	}
	status := &Status{JSON: body}
	if err := json.Unmarshal(body, status); err != nil || status.Workers == nil {
		return nil, fmt.Errorf("%s/status is not a router's status; name a router's admin port with --admin-url", c.base)
	}
	return status, nil
}

// AwaitEmpty returns when the named worker takes no work and has none, or has left.
func (c *Client) AwaitEmpty(ctx context.Context, name string) error {
	isFinishing := func(w admin.WorkerEntry) bool {
		return w.Name == name && w.Sequences > 0 && w.State != protocol.StateReady
	}
	for {
		body, err := c.call(ctx, http.MethodGet, "/workers")
		if err != nil {
			return err
		}
		var list admin.WorkerList
		if err := json.Unmarshal(body, &list); err != nil {
			return fmt.Errorf("read /workers: %w", err)
		}
		if !slices.ContainsFunc(list.Workers, isFinishing) {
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
