package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/internal/protocol/sse"
)

const (
	maxEventBytes = 1 << 20
	maxErrorBytes = 300
	maxIdleConns  = 4096
)

// Server is an OpenAI-compatible server.
type Server struct {
	// URL is the base, with or without /v1.
	URL    string
	Model  string
	APIKey string
	// Timeout bounds each request.
	Timeout time.Duration
	// FreshConnections opens one for each request. On a reused connection, a
	// server that leaves Nagle's algorithm on holds its first token for the 40 ms
	// of a delayed ACK.
	FreshConnections bool
	// ExactMaxTokens ends each answer by max_tokens and ignore_eos, which tells a router
	// its length, and is the only way with a real engine. Otherwise a workload.Cue ends it.
	ExactMaxTokens bool
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// request has either a prompt or messages.
type request struct {
	Model         string    `json:"model"`
	Prompt        string    `json:"prompt,omitempty"`
	Messages      []message `json:"messages,omitempty"`
	MaxTokens     int       `json:"max_tokens,omitempty"`
	IgnoreEOS     bool      `json:"ignore_eos,omitempty"`
	Stream        bool      `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

type answer struct {
	text       string
	firstToken time.Time
	// gaps are between the events that have a choice, from the first of them on.
	gaps []time.Duration
	// blank says of each of those events whether it has no text.
	blank []bool
	usage gjson.Result
}

type client struct {
	Server
	http *http.Client
	// outputBound is the max_tokens of a cued completion, which would get 16 tokens without one.
	outputBound int
}

func newClient(server Server) client {
	return client{Server: server, http: &http.Client{Timeout: server.Timeout, Transport: &http.Transport{
		MaxIdleConnsPerHost: maxIdleConns,
		IdleConnTimeout:     4 * time.Second, // vLLM closes after 5, which would race with a reuse
		DisableCompression:  true,
		DisableKeepAlives:   server.FreshConnections,
	}}}
}

// FirstModel asks the server which model it serves.
func (s Server) FirstModel(ctx context.Context) (string, error) {
	c := newClient(s)
	defer c.http.CloseIdleConnections()
	reply, err := c.open(ctx, http.MethodGet, "/v1/models", nil)
	if err != nil {
		return "", err
	}
	defer reply.Close()
	list, err := io.ReadAll(io.LimitReader(reply, maxEventBytes))
	if err != nil {
		return "", err
	}
	if id := gjson.GetBytes(list, "data.0.id").Str; id != "" {
		return id, nil
	}
	return "", errors.New("/v1/models lists no model")
}

func (c client) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	url := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/v1") + path
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes)) // the status is the error
		return nil, fmt.Errorf("%s: %s", resp.Status, bytes.TrimSpace(text))
	}
	return resp.Body, nil
}

// spell writes a turn's prompt. A chat keeps its cues in its history, so that its prefix stays the same.
func (c client) spell(turn workload.Turn, salt uint64) string {
	if c.ExactMaxTokens {
		return turn.Prompt.Spell(salt)
	}
	return turn.Prompt.Spell(salt) + workload.Cue(turn.OutputTokens)
}

// generate takes a request whose MaxTokens is the answer's length, and sends that only if it must.
func (c client) generate(ctx context.Context, req request) (answer, error) {
	req.Model, req.Stream, req.StreamOptions.IncludeUsage = c.Model, true, true
	switch {
	case c.ExactMaxTokens:
		req.IgnoreEOS = true
	case req.Messages != nil:
		req.MaxTokens = 0
	default:
		req.MaxTokens = c.outputBound
	}
	path, textField := "/v1/completions", "text"
	if req.Messages != nil {
		path, textField = "/v1/chat/completions", "delta.content"
	}
	body, _ := json.Marshal(req) // cannot fail
	stream, err := c.open(ctx, http.MethodPost, path, body)
	if err != nil {
		return answer{}, err
	}
	defer stream.Close()
	return readAnswer(stream, textField)
}

// readAnswer reads to the end, so that the connection can be used again.
func readAnswer(stream io.Reader, textField string) (answer, error) {
	var a answer
	var text strings.Builder
	var finish string
	var last time.Time
	for events := sse.NewReader(stream, maxEventBytes); ; {
		event, err := events.Next()
		switch {
		case errors.Is(err, io.EOF) && (finish == "stop" || finish == "length"):
			a.text = text.String()
			return a, nil
		case errors.Is(err, io.EOF):
			return a, fmt.Errorf("the stream ended with finish_reason %q", finish)
		case err != nil:
			return a, err
		}
		chunk := gjson.ParseBytes(event.Data)
		choice := chunk.Get("choices.0")
		if !choice.Exists() && chunk.Get("error").Exists() {
			return a, fmt.Errorf("error event: %.*s", maxErrorBytes, event.Data)
		}
		if usage := chunk.Get("usage"); usage.IsObject() {
			a.usage = usage
		}
		if reason := choice.Get("finish_reason").Str; reason != "" {
			finish = reason
		}
		if choice.Exists() {
			now := time.Now()
			if !last.IsZero() {
				a.gaps = append(a.gaps, now.Sub(last))
			}
			last, a.blank = now, append(a.blank, choice.Get(textField).Str == "")
		}
		text.WriteString(choice.Get(textField).Str)
		// A chat's first chunk may hold only the role, before any token exists.
		if a.firstToken.IsZero() && (text.Len() > 0 || finish != "" ||
			choice.Get("delta.reasoning").Str != "" || choice.Get("delta.reasoning_content").Str != "") {
			a.firstToken = time.Now()
		}
	}
}
