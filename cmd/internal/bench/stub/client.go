package stub

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"flotilla/internal/protocol/sse"
)

// Request describes a chat with a new prompt.
type Request struct {
	PromptSize int
	Tokens     int
	Streamed   bool
	Pace       Pace
}

// Client asks for one chat at a time, and checks every token of each answer.
type Client struct {
	// OnToken, if set, is told of each token of a stream.
	OnToken func(position int)

	post  func(before, prompt, after []byte) (*http.Response, error) // takes the pieces of a body
	close func()
	want  []byte
}

// Close releases the client, and cuts its answer.
func (c *Client) Close() { c.close() }

// Ask returns nil once it has the whole answer, and the right one.
func (c *Client) Ask(request Request) error {
	prompt := NewPrompt(request.PromptSize, request.Pace)
	before := []byte(`{"model":"` + Model + `","messages":[{"role":"user","content":"` + prompt.Head)
	response, err := c.post(before, prompt.Rest, fmt.Appendf(nil, `"}],"max_tokens":%d,"stream":%t}`, request.Tokens, request.Streamed))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK && request.Streamed {
		if err = c.checkStream(response.Body, prompt, request.Tokens); err != nil {
			c.Close() // or closing the body would wait for its end
		}
		return err
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	c.want = c.want[:0]
	for position := range request.Tokens {
		c.want = prompt.AppendToken(c.want, position)
	}
	if response.StatusCode != http.StatusOK || !bytes.Equal(contentOf(body), c.want) {
		return fmt.Errorf("wanted %q, and got status %d: %.300s", c.want, response.StatusCode, body)
	}
	return nil
}

func (c *Client) checkStream(body io.Reader, prompt Prompt, tokens int) error {
	for position, events := 0, sse.NewReader(body, 1<<20); ; {
		event, err := events.Next()
		switch {
		case err != nil:
			return fmt.Errorf("the stream broke after %d of %d tokens: %w", position, tokens, err)
		case string(event.Data) == sse.Done && position != tokens:
			return fmt.Errorf("the stream ended after %d of %d tokens", position, tokens)
		case string(event.Data) == sse.Done:
			if _, err := events.Next(); !errors.Is(err, io.EOF) {
				return errors.New("the stream did not end at [DONE]")
			}
			return nil
		}
		content := contentOf(event.Data)
		if len(content) == 0 {
			continue
		}
		if c.want = prompt.AppendToken(c.want[:0], position); !bytes.Equal(content, c.want) {
			return fmt.Errorf("token %d is %q, not %q", position, content, c.want)
		}
		if c.OnToken != nil {
			c.OnToken(position)
		}
		position++
	}
}

// contentOf relies on the answers' having no escapes.
func contentOf(reply []byte) []byte {
	_, content, _ := bytes.Cut(reply, []byte(`"content":"`))
	content, _, _ = bytes.Cut(content, []byte(`"`))
	return content
}
