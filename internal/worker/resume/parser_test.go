package resume

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// parserRecording is a line of testdata/parsers.jsonl, which record_parsers.py makes with vLLM's own parsers.
type parserRecording struct {
	Parsers     []string
	Format      string
	Prompt, IDs []int
	Vocabulary  map[int]string
	// Cuts[n] has the reasoning, text and calls for each token after the first n, which were in the prompt.
	Cuts [][][3]string
}

func readParserRecordings(t *testing.T) (recordings []parserRecording) {
	t.Helper()
	file, err := os.ReadFile("testdata/parsers.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(file) {
		var recording parserRecording
		if err := json.Unmarshal(line, &recording); err != nil {
			t.Fatal(err)
		}
		recordings = append(recordings, recording)
	}
	return recordings
}

func (r parserRecording) detokenize(_ context.Context, array jsonedit.Value) (text string, _ error) {
	for _, id := range readIDs(array) {
		text += r.Vocabulary[id]
	}
	return text, nil
}

// stream returns the pieces that follow a cut, each of up to size tokens.
func (r parserRecording) stream(cut, size int) []answer.Piece {
	pieces := []answer.Piece{{PromptIDs: jsonedit.Ints(slices.Concat(r.Prompt, r.IDs[:cut]))}}
	for deltas := range slices.Chunk(r.Cuts[cut], size) {
		piece := answer.Piece{ReasoningField: "reasoning", IDs: jsonedit.Ints(r.IDs[cut:][:len(deltas)])}
		for _, delta := range deltas {
			piece.Reasoning, piece.Text, piece.Opaque = piece.Reasoning+delta[0], piece.Text+delta[1], piece.Opaque+delta[2]
		}
		if cut += len(deltas); cut == len(r.IDs) {
			piece.Finish = "stop"
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

func joined(pieces []answer.Piece) (whole answer.Piece) {
	for _, piece := range pieces {
		whole.Reasoning, whole.Text, whole.Opaque = whole.Reasoning+piece.Reasoning, whole.Text+piece.Text, whole.Opaque+piece.Opaque
	}
	return whole
}

// render is a template that copies the answer in a chat's last message.
func (r parserRecording) render(ctx context.Context, request *jsonedit.Object) (string, error) {
	text, err := r.detokenize(ctx, jsonedit.Ints(r.Prompt))
	for message := range request.Get("messages").Elements() {
		if message.Get("role").Text() == "assistant" {
			text += message.Get("content").Text()
		}
	}
	return text, err
}

// count returns the length of a prompt that ends with the start of the recorded answer.
func (r parserRecording) count(ctx context.Context, request limit.Request) (int, error) {
	prompt, _ := r.render(ctx, request.Body)
	for cut := range len(r.IDs) + 1 {
		if text, _ := r.detokenize(ctx, jsonedit.Ints(slices.Concat(r.Prompt, r.IDs[:cut]))); text == prompt {
			return len(r.Prompt) + cut, nil
		}
	}
	return 0, fmt.Errorf("%q does not end at a token", prompt)
}

// resume returns all that a client gets of a stream that is cut after each of those numbers of tokens. The last engine puts size tokens in a chunk.
func (r parserRecording) resume(t *testing.T, size int, takesIDs bool, cuts ...int) (answer.Piece, error) {
	sent, deltas := r.stream(0, 1)[:1+cuts[0]], appendRecord(nil, tagHead, "{}")
	for _, piece := range sent {
		deltas = appendTo(piece, deltas)
	}
	body, _ := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":"Hi"}]}`))
	if takesIDs {
		body.Set("return_token_ids", jsonedit.True)
	}
	traits := engine.Traits{ContinuesChatText: true, StreamsIDs: map[protocol.Dialect]bool{protocol.DialectChat: true}}
	for i, cut := range cuts {
		state, _ := Read(deltas)
		next, err := lengthen(t.Context(), limit.Request{Body: body, Dialect: protocol.DialectChat, Limit: 100, Traits: traits},
			Engine{Resumer: resumer{takesIDs: takesIDs}, Detokenize: r.detokenize, RenderChat: r.render, Count: r.count}, state, byIDs)
		if err != nil {
			return joined(sent), err
		}
		if deltas = next.AppendStart(deltas); !takesIDs {
			cut = next.Held // white space at the end is generated again
		}
		pieces := r.stream(cut, size)
		if i+1 < len(cuts) {
			pieces = r.stream(cut, 1)[:1+cuts[i+1]-cut]
		}
		for _, piece := range pieces {
			if err := splice(t, next, &piece); err != nil {
				return joined(sent), err
			}
			sent, deltas = append(sent, piece), appendTo(piece, deltas)
		}
	}
	return joined(sent), nil
}

func TestAStreamOfARealParserThatIsCutTwiceIsNeverWrong(t *testing.T) {
	resumed := 0
	for _, r := range readParserRecordings(t) {
		uncut := joined(r.stream(0, 1))
		for first := 1; first < len(r.IDs); first++ {
			for second := first + 1; second < len(r.IDs); second++ {
				// A worker sends on only chunks that show something, so those are where a stream is cut.
				if !r.stream(0, 1)[first].Shows() || !r.stream(first, 1)[second-first].Shows() {
					continue
				}
				if got, err := r.resume(t, 1, true, first, second); err == nil && !reflect.DeepEqual(got, uncut) {
					t.Errorf("%s by %s, cut after %d and %d tokens: %+v", r.Format, r.Parsers[0], first, second, got)
				} else if err == nil {
					resumed++
				}
			}
		}
	}
	if resumed < 100 {
		t.Errorf("only %d streams went on", resumed)
	}
}

func TestAStreamOfARealParserGoesOnRightlyOrEndsWithAnError(t *testing.T) {
	recordings := readParserRecordings(t)
	if !slices.ContainsFunc(recordings, func(r parserRecording) bool { return r.Format == "harmony" }) {
		t.Fatal("gpt-oss is not among the recordings")
	}
	for _, r := range recordings {
		for _, takesIDs := range []bool{true, false} {
			t.Run(fmt.Sprint(r.Format, " by ", r.Parsers[0], ", from ids: ", takesIDs), func(t *testing.T) {
				uncut, resumed, cuts := joined(r.stream(0, 1)), 0, 0
				for cut := 1; cut < len(r.IDs); cut++ {
					for _, size := range []int{1, 3, len(r.IDs)} { // speculation and a slow reader join tokens
						got, err := r.resume(t, size, takesIDs, cut)
						isStart := strings.HasPrefix(uncut.Reasoning, got.Reasoning) && strings.HasPrefix(uncut.Text, got.Text) && strings.HasPrefix(uncut.Opaque, got.Opaque)
						if err == nil && !reflect.DeepEqual(got, uncut) || err != nil && (!errors.As(err, new(*UnsafeError)) || !isStart) {
							t.Errorf("cut after %d tokens, then %d to a chunk: %+v, %v", cut, size, got, err)
						}
						// A worker sends on only chunks that show something, so those are where a stream is cut.
						if delta := r.Cuts[0][cut-1]; delta[0]+delta[1] != "" {
							cuts++
							if err == nil {
								resumed++
							} else if slices.Contains(r.Parsers, "qwen3") && !strings.Contains(got.Text, "It is") {
								t.Errorf("a parser that keeps its place was refused after %d tokens, with %d to a chunk: %v", cut, size, err)
							}
						}
					}
				}
				t.Logf("%d of %d cuts were resumed", resumed, cuts)
			})
		}
	}
}

func TestAParserThatSwallowsTheAnswerIsCaughtEarly(t *testing.T) {
	next, _ := plan(t, "", true, thought("hm ", 1, 2))
	err, silent := splice(t, next, &answer.Piece{PromptIDs: ids(0, 1, 2)}), 0
	for ; err == nil && silent <= maxSilent; silent++ {
		err = splice(t, next, &answer.Piece{IDs: ids(3)})
	}
	if !errors.Is(err, errParserLost) {
		t.Errorf("after %d tokens without text: %v", silent, err)
	}
}

func TestAParserThatMissesTheEndOfTheReasoningIsCaught(t *testing.T) {
	next, _ := plan(t, "", true, thought("hm ", 1, 2))
	first, second := thought("well, ", 3), thought("</think>", 4)
	if err := errors.Join(splice(t, next, &answer.Piece{PromptIDs: ids(0, 1, 2)}), splice(t, next, &first)); err != nil {
		t.Fatal(err)
	}
	if err := splice(t, next, &second); !errors.Is(err, errParserLost) {
		t.Errorf("a tag passed for reasoning: %v", err)
	}
}

func TestWithoutIDsAParserIsJudgedByWhatShows(t *testing.T) {
	for name, piece := range map[string]answer.Piece{"reasoning after text": thought("hm "), "the last token as text": {Text: "42<|return|>", Finish: "stop"}} {
		if next, _ := plan(t, "", false, answer.Piece{Text: "It is"}); !errors.Is(splice(t, next, &piece), errParserLost) {
			t.Errorf("%s passed", name)
		}
	}
	next, _ := plan(t, "", false, answer.Piece{Text: "It is"})
	if err := next.CheckCount("stop", next.Held+1); err != nil {
		t.Errorf("an answer that lacked only its last token: %v", err)
	}
	if next.CheckCount("stop", next.Held+9) == nil {
		t.Error("nine tokens without text passed")
	}
}
