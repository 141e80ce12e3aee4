package relay

import (
	"regexp"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

func TestAnswersWithOneChatIDGetIDsOfTheirOwn(t *testing.T) {
	anID := regexp.MustCompile(`"id":"[^"]*"`)
	for _, path := range []string{"/v1/messages", "/v1/responses"} {
		first, second := &client{path: path, body: `{"stream":true}`}, &client{path: path, body: `{"stream":true}`}
		for _, c := range []*client{first, second} {
			c.attempt(t, &tapeEngine{events: []string{chunk(`{"content":"a"}`, `,"finish_reason":"stop"`), usageChunk(1, 1)}})
		}
		ids := anID.FindAllString(first.data, -1)
		for _, id := range ids {
			if strings.Contains(second.data, id) {
				t.Errorf("%s: both have %s", path, id)
			}
		}
		if len(ids) == 0 {
			t.Errorf("%s: no id in %s", path, first.data)
		}
	}
}

// vLLM's parsers of tagged formats close the JSON of a call when the answer ends, for whatever reason.
func TestACallThatAParserClosesAtTheFinishIsNotOneToRun(t *testing.T) {
	begun := chunk(`{"tool_calls":[{"index":0,"id":"c","function":{"name":"rm","arguments":"{\"path\":\"/a"}}]}`, `,"token_ids":[1]`)
	const closing, token = `{"tool_calls":[{"index":0,"function":{"arguments":"\"}"}}]}`, `,"token_ids":[2]`
	for name, c := range map[string]struct {
		rest   string
		tokens int
		whole  bool
	}{
		"the model's end":           {chunk(closing, token+`,"finish_reason":"tool_calls"`), 2, true},
		"the budget":                {chunk(closing, token+`,"finish_reason":"length"`), 2, false},
		"an abort":                  {chunk(closing, token+`,"finish_reason":"abort"`), 2, false},
		"a stop string":             {chunk(closing, token+`,"finish_reason":"tool_calls","stop_reason":"/b"`), 2, false},
		"a finish in its own chunk": {chunk("{}", token) + chunk(closing, "") + chunk("{}", `,"finish_reason":"length"`), 2, false},
		"a stop string after it":    {chunk(closing, token) + chunk("{}", token+`,"finish_reason":"tool_calls","stop_reason":"#"`), 3, true},
	} {
		for path, signToRun := range map[string]string{"/v1/messages": `"stop_reason":"tool_use"`, "/v1/responses": "response.output_item.done"} {
			agent := &client{path: path, body: `{"stream":true}`}
			end := agent.attempt(t, &tapeEngine{events: []string{begun, c.rest, usageChunk(1, c.tokens)}})
			if end.Outcome != protocol.OutcomeServed || strings.Contains(agent.data, signToRun) != c.whole {
				t.Errorf("%s after %s: %s\n%s", path, name, end.Outcome, agent.data)
			}
		}
	}
}

type keepsResponses struct{ *tapeEngine }

func (e keepsResponses) Traits() engine.Traits {
	traits := e.tapeEngine.Traits()
	traits.BeginsOnOwnRoute = map[protocol.Dialect]bool{protocol.DialectResponses: true}
	return traits
}

func TestAnEngineThatKeepsResponsesOnTheirRouteStillTakesACutOne(t *testing.T) {
	word := chunk(`{"content":"a"}`, "")
	next := keepsResponses{&tapeEngine{events: []string{word, chunk(`{}`, `,"finish_reason":"stop"`), usageChunk(330, 2)}}}
	if (&client{path: "/v1/responses", body: `{"stream":true,"input":"Q"}`}).attempt(t, next); !next.asked.Get("input").IsSet() {
		t.Errorf("a new request came as %s", next.asked.Bytes())
	}
	c := &client{path: "/v1/responses", body: `{"stream":true,"input":"Q"}`}
	c.attempt(t, &tapeEngine{events: []string{word}})
	if c.attempt(t, next); !strings.Contains(c.data, `"input_tokens":330,"input_tokens_details":null`) {
		t.Error(c.data)
	}
}

type summarizing struct{ *tapeEngine }

func (e summarizing) Traits() engine.Traits {
	traits := e.tapeEngine.Traits()
	traits.SummarizesReasoning = true
	return traits
}

func TestTheFirstEngineDecidesWhetherReasoningComesAsASummary(t *testing.T) {
	thought := chunk(`{"reasoning":"a"}`, "")
	begun, whole := &tapeEngine{events: []string{thought}}, &tapeEngine{events: []string{thought, thought, chunk(`{}`, `,"finish_reason":"stop"`), usageChunk(330, 2)}}
	for event, engines := range map[string][2]engine.Adapter{"reasoning_summary_text": {summarizing{begun}, whole}, "reasoning_text": {begun, summarizing{whole}}} {
		c := &client{path: "/v1/responses", body: `{"stream":true,"reasoning":{"summary":"auto"}}`}
		c.attempt(t, engines[0])
		if c.attempt(t, engines[1]); strings.Count(c.data, "event: response."+event+".delta") != 2 {
			t.Errorf("want two deltas of %s:\n%s", event, c.data)
		}
	}
}
