package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"
)

const (
	pollInterval  = 100 * time.Millisecond
	maxReplyBytes = 1 << 20
	chatPath      = "/v1/chat/completions"
)

// routerClient holds the base URLs of the demo's router.
type routerClient struct{ api, admin string }

type worker struct {
	Name        string `json:"name"`
	State       string `json:"state"`
	MaxModelLen int    `json:"max_model_len"`
}

type model struct {
	ID          string `json:"id"`
	MaxModelLen int    `json:"max_model_len"`
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatRequest struct {
	Model     string    `json:"model"`
	Messages  []message `json:"messages"`
	MaxTokens int       `json:"max_tokens"`
}

func newChatRequest(model, question string) []byte {
	body, _ := json.Marshal(chatRequest{Model: model, Messages: []message{{"user", question}}, MaxTokens: 24}) // cannot fail
	return body
}

type reply struct {
	question, answer string
	metrics          json.RawMessage
}

func (r reply) speculated() bool { return gjson.GetBytes(r.metrics, "speculative_decoding").IsObject() }

// awaitReady returns the workers once that many are ready.
func (c routerClient) awaitReady(ctx context.Context, want int) ([]worker, error) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	var seen []worker
	for {
		var list struct {
			Workers []worker `json:"workers"`
		}
		err := call(ctx, http.MethodGet, c.admin+"/workers", nil, &list)
		if err == nil {
			seen = list.Workers
		}
		ready := 0
		for _, w := range seen {
			if w.State == "ready" {
				ready++
			}
		}
		if ready == want {
			return seen, nil
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("only %d of %d workers became ready (%+v); --log-level debug shows their logs", ready, want, seen), err)
		}
	}
}

func (c routerClient) model(ctx context.Context) (model, error) {
	var list struct {
		Data []model `json:"data"`
	}
	if err := call(ctx, http.MethodGet, c.api+"/v1/models", nil, &list); err != nil {
		return model{}, err
	}
	if len(list.Data) == 0 {
		return model{}, errors.New("/v1/models lists no model")
	}
	return list.Data[0], nil
}

func (c routerClient) chat(ctx context.Context, model, question string) (reply, error) {
	var completion struct {
		Choices []struct {
			Message message `json:"message"`
		} `json:"choices"`
		Metrics json.RawMessage `json:"metrics"`
	}
	if err := call(ctx, http.MethodPost, c.api+chatPath, newChatRequest(model, question), &completion); err != nil {
		return reply{}, err
	}
	if len(completion.Choices) == 0 || len(completion.Metrics) == 0 {
		return reply{}, errors.New("the chat reply lacks its choice or its metrics")
	}
	return reply{question: question, answer: completion.Choices[0].Message.Content, metrics: completion.Metrics}, nil
}

func call(ctx context.Context, method, url string, body []byte, result any) error {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // an idle connection would hold up the router's shutdown
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	switch {
	case err != nil:
	case resp.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s: %s", resp.Status, bytes.TrimSpace(text))
	default:
		err = json.Unmarshal(text, result)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, url, err)
	}
	return nil
}
