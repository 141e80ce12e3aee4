package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
)

// ErrKeyRefused is wrapped by the error of a call that the engine refused for its API key.
var ErrKeyRefused = errors.New("the engine refused the worker's API key; give the right one with --engine-api-key")

// errIsRouter keeps a fleet from passing requests round in a circle.
var errIsRouter = errors.New("a Flotilla router answers there, not an engine; give the engine's own URL")

// StatusError is an engine's answer that is no success.
type StatusError struct {
	Path    string
	Status  int
	Headers []protocol.Header // those for the client
	Body    []byte
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d: %.200s", e.Path, e.Status, bytes.TrimSpace(e.Body))
}

// Refusal returns an adapter's own refusal as the answer of its engine.
func Refusal(err *apierror.Error) *StatusError {
	return &StatusError{Path: "the worker", Status: err.Status, Headers: protocol.JSONHeaders(), Body: err.Body()}
}

// BadRequest returns an adapter's own 400 about a field, or about none if that is "".
func BadRequest(field, format string, args ...any) error {
	return Refusal(apierror.New(http.StatusBadRequest, format, args...).About(field))
}

// IsRefusal reports whether err is an engine's 4xx.
func IsRefusal(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Status/100 == 4
}

// IsMissing reports whether err says that the engine has no such route.
func IsMissing(err error) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && (status.Status == http.StatusNotFound || status.Status == http.StatusNotImplemented)
}

// IsUnreachable reports whether err means that the engine took no connection, and so
// saw nothing.
func IsUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" && Shortage(err) == ""
}

// Client calls one engine over HTTP. It uses no proxy and follows no redirect.
type Client struct {
	base        *url.URL
	credentials *url.Userinfo // nil if the URL had none
	apiKey      string
	// Exactly one of plain and secure is set.
	plain  *conns
	secure *http.Transport
	rank   *int // nil leaves the choice of a data-parallel rank to the engine
	kept   *sync.Map
	models []string
	role   protocol.Role
}

// NewClient returns a client for the engine at rawURL. The key goes on every call, or
// without one any user and password in the URL.
func NewClient(rawURL, apiKey string) (*Client, error) {
	base, credentials, err := protocol.ParseEngineURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("--engine-url: %w", err)
	}
	client := &Client{base: base, credentials: credentials, apiKey: apiKey, kept: &sync.Map{}}
	dialer := net.Dialer{Timeout: 3 * time.Second}
	if base.Scheme == "http" {
		client.plain = &conns{addr: net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), "80")), dialer: dialer}
	} else {
		client.secure = &http.Transport{
			DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second, DisableCompression: true,
			MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: idleTimeout,
		}
	}
	return client, nil
}

// URL returns the engine's base URL, which holds no secret.
func (c *Client) URL() *url.URL { return c.base }

// Kept is where a Kind can leave something, under its name, for its next detection. An engine is
// detected anew whenever it may have restarted, which most often it has not.
func (c *Client) Kept() *sync.Map { return c.kept }

// ForRank returns a client whose calls go to one data-parallel rank. It shares c's connections.
func (c *Client) ForRank(rank int) *Client {
	ranked := *c
	ranked.rank = &rank
	return &ranked
}

// ForModels returns a client for only these of the models that its server offers. None is all.
func (c *Client) ForModels(names []string) *Client {
	chosen := *c
	chosen.models = names
	return &chosen
}

// ForRole returns a client for a worker with this role.
func (c *Client) ForRole(role protocol.Role) *Client {
	chosen := *c
	chosen.role = role
	return &chosen
}

// Role returns that of ForRole, or "" if the worker splits no request.
func (c *Client) Role() protocol.Role { return c.role }

// IsFor reports whether the client is for the model that has these names.
func (c *Client) IsFor(names ...string) bool {
	return len(c.models) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(c.models, name) })
}

// Models returns those of ForModels.
func (c *Client) Models() []string { return c.models }

// WithKey returns a client that sends another key. It shares c's connections.
func (c *Client) WithKey(apiKey string) *Client {
	keyed := *c
	keyed.apiKey = apiKey
	return &keyed
}

// Rank returns the rank that ForRank chose.
func (c *Client) Rank() (rank int, chosen bool) {
	if c.rank == nil {
		return 0, false
	}
	return *c.rank, true
}

// Close releases idle connections.
func (c *Client) Close() {
	if c.plain != nil {
		c.plain.closeIdle()
	} else {
		c.secure.CloseIdleConnections()
	}
}

// Do sends a request. Ending ctx closes its connection, which is how an engine
// is told to stop working on it.
func (c *Client) Do(ctx context.Context, method, path string, headers []protocol.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base.String()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if len(body) > 0 {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, header := range headers {
		request.Header.Set(header.Name, header.Value)
	}
	if c.rank != nil {
		request.Header.Set("X-Data-Parallel-Rank", strconv.Itoa(*c.rank))
	}
	if c.apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.apiKey)
	} else if user := c.credentials; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	var response *http.Response
	if c.plain != nil {
		response, err = c.plain.roundTrip(request, body)
	} else {
		response, err = c.secure.RoundTrip(request)
	}
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		return nil, ErrKeyRefused
	}
	return response, err
}

// Fetch makes a call of our own: a GET, or a POST if there is a body.
func (c *Client) Fetch(ctx context.Context, path string, body []byte) ([]byte, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	response, err := c.Do(ctx, method, path, nil, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.Header.Get("Server") == "flotilla" {
		return nil, errIsRouter
	}
	reply, err := readBody(ctx, response)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, &StatusError{Path: path, Status: response.StatusCode, Body: reply}
	}
	return reply, nil
}

// FetchJSON is Fetch, with the reply decoded.
func FetchJSON[Reply any](ctx context.Context, c *Client, path string, body []byte) (reply Reply, err error) {
	text, err := c.Fetch(ctx, path, body)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(text, &reply); err != nil {
		return reply, fmt.Errorf("read %s: %w", path, err)
	}
	return reply, nil
}
