package resume

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// template writes a message's content as a chat template does.
type template func(role, content string) string

func copying(_, content string) string { return content }

// thinking gives an answer without a finished reasoning an empty one, as Qwen3's template does.
func thinking(role, content string) string {
	if role == "assistant" && !strings.Contains(content, "</think>") {
		return "<think></think>" + content
	}
	return content
}

func trimming(role, content string) string { return strings.TrimSpace(thinking(role, content)) }

func (write template) render(_ context.Context, request *jsonedit.Object) (string, error) {
	var turns []string
	for message := range request.Get("messages").Elements() {
		role, content := message.Get("role").Text(), message.Get("content").Text()
		for part := range message.Get("content").Elements() {
			content += part.Get("text").Text()
		}
		turns = append(turns, role+":"+write(role, content))
	}
	if !request.Get("continue_final_message").Bool() {
		turns = append(turns, "assistant:")
	}
	return strings.Join(turns, "|"), nil
}

// asIDs tokenizes a text into its bytes.
func asIDs(text string) jsonedit.Value {
	var ids []int
	for _, b := range []byte(text) {
		ids = append(ids, int(b))
	}
	return jsonedit.Ints(ids)
}

// planRaw continues a chat that has begun to reason, on an engine that tells ids and takes none.
func planRaw(t *testing.T, write template, content, reasoning string) (*Continuation, error) {
	body, _ := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":` + content + `}]}`))
	prompt, _ := write.render(t.Context(), body)
	sent := answer.Piece{PromptIDs: asIDs(prompt), IDs: asIDs("<think>" + reasoning), Reasoning: reasoning, ReasoningField: "reasoning"}
	state, _ := Read(appendTo(sent, appendRecord(nil, tagHead, "{}")))
	traits := engine.Traits{StreamsIDs: map[protocol.Dialect]bool{protocol.DialectChat: true}}
	return lengthen(t.Context(), limit.Request{Body: body, Dialect: protocol.DialectChat, Limit: 100, Traits: traits}, Engine{
		Resumer: resumer{}, RenderChat: write.render,
		Count: func(ctx context.Context, request limit.Request) (int, error) {
			text, err := write.render(ctx, request.Body)
			return len(text), err
		},
		Detokenize: func(_ context.Context, ids jsonedit.Value) (text string, _ error) {
			for _, id := range readIDs(ids) {
				text += string(rune(id))
			}
			return text, nil
		},
	}, state, byIDs)
}

func TestReasoningGoesOnAsTextInWhicheverMessageRendersItExactly(t *testing.T) {
	const prompt = "user:Q|assistant:<think>hm"
	for name, c := range map[string]struct {
		write    template
		content  string
		messages int
	}{
		"an answer that is copied":     {copying, `"Q"`, 2},
		"an answer that is rewritten":  {thinking, `"Q"`, 1},
		"a question in parts":          {thinking, `[{"type":"image_url"},{"type":"text","text":"Q"}]`, 1},
		"a question that gets trimmed": {trimming, `"Q\n"`, 1},
	} {
		next, err := planRaw(t, c.write, c.content, "hm")
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, _ := c.write.render(t.Context(), next.Body); got != prompt || next.Body.Get("messages").Len() != c.messages || next.Held != len("<think>hm") {
			t.Errorf("%s: continues with %s after %d tokens", name, next.Body.Bytes(), next.Held)
		}
		piece := answer.Piece{PromptIDs: asIDs(prompt), IDs: asIDs("m"), Reasoning: "m"}
		if err := splice(t, next, &piece); err != nil || piece.Reasoning != "m" {
			t.Errorf("%s: %+v, %v", name, piece, err)
		}
	}
}

func TestWhiteSpaceThatATemplateTrimsIsGeneratedAgain(t *testing.T) {
	next, err := planRaw(t, trimming, `"Q"`, "hm\n")
	if err != nil {
		t.Fatal(err)
	}
	pieces := []answer.Piece{{PromptIDs: asIDs("user:Q|assistant:<think>hm")}, {IDs: asIDs("\n"), Reasoning: "\n"}, {IDs: asIDs("so"), Reasoning: "so"}}
	for i := range pieces {
		err = errors.Join(err, splice(t, next, &pieces[i]))
	}
	if got := joined(pieces).Reasoning; err != nil || got != "so" {
		t.Errorf("the client gets %q, %v", got, err)
	}
}

func TestAnEngineThatRendersAnotherPromptThanItShowedIsCaught(t *testing.T) {
	for _, told := range []jsonedit.Value{asIDs("user:Q|assistant:<think>hm|assistant:"), ""} {
		next, _ := planRaw(t, copying, `"Q"`, "hm")
		if err := splice(t, next, &answer.Piece{PromptIDs: told, IDs: asIDs("m"), Reasoning: "m"}); !errors.Is(err, ErrWrongWay) {
			t.Errorf("%s: %v", told, err)
		}
	}
}

func TestWhereNoMessageWillDoTheErrorSaysWhyIDsWouldNot(t *testing.T) {
	escaping := func(_, content string) string { return strings.ReplaceAll(content, "<", "&lt;") }
	_, err := planRaw(t, escaping, `"Q"`, "hm")
	if !errors.As(err, new(*UnsafeError)) || slices.ContainsFunc([]string{"template", "--the-flag"}, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Error(err)
	}
}
