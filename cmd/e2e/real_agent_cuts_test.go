//go:build vllm || sglang || llamacpp

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// agentKind is a request of a coding agent for scriptedModel, and every answer that its script allows.
type agentKind struct {
	name, path, fields string
	// text and calls are matched without white space, in which parsers differ.
	text, calls string
}

const (
	fileSchema    = `{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"},"mode":{"type":"integer"}}}`
	weatherSchema = `{"type":"object","properties":{"city":{"type":"string"},"days":{"type":"integer"}}}`
	nestedSchema  = `{"type":"object","required":["file","mode"],"additionalProperties":false,"properties":{"file":{"type":"object","required":["path","keys"],` +
		`"properties":{"path":{"type":"string"},"keys":{"type":"array","items":{"$ref":"#/$defs/key"}}}},"mode":{"type":"integer"}},` +
		`"$defs":{"key":{"type":"object","required":["door","days"],"properties":{"door":{"type":"string"},"days":{"type":"array","items":{"type":"integer"}}}}}}`
	chatTools = `"parallel_tool_calls":true,"tools":[{"type":"function","function":{"name":"write_file","parameters":` + fileSchema + `}},` +
		`{"type":"function","function":{"name":"get_weather","parameters":` + weatherSchema + `}}]`
	asksForNote = `"messages":[{"role":"user","content":"Take a note."}],"max_tokens":200`

	scriptThought = `Theuserwantsa(note|memo),soIwillcallthetools\.`
	scriptText    = `Sure,(café|tea)first🙂andthenthefile\.`
	scriptCalls   = `write_file\{"path":"notes/(today|later)\.txt","content":"Say\\"hello\\"to世界\.\\nThedooris(red|green|blue)andthekeyisunderthemat\.","mode":(420|384)\}` +
		`(get_weather\{"city":"Zürich","days":3\})?`
	scriptNested = `\{"file":\{"path":"notes/(today|later)\.md","keys":\[\{"door":"(red|blue)","days":\[1,2\]\},\{"door":"世界","days":\[\]\}\]\},"mode":(420|384)\}`
)

var agentKinds = []agentKind{
	{"two calls", chatPath, asksForNote + "," + withUsage + "," + chatTools, scriptText, scriptCalls},
	{"a required tool", chatPath, asksForNote + "," + withUsage + `,"tool_choice":"required",` + chatTools, "(" + scriptText + ")?", scriptCalls},
	{"a nested schema", chatPath, asksForNote + "," + withUsage + `,"response_format":{"type":"json_schema","json_schema":{"name":"note","schema":` + nestedSchema + `}}`, scriptNested, ""},
	// These two have what Claude Code and Codex add to each request.
	{"Messages", messagesPath, asksForNote + `,"stream":true,"thinking":{"type":"adaptive"},"tools":[{"name":"later","input_schema":{"type":"object"},"defer_loading":true},` +
		`{"name":"write_file","input_schema":` + fileSchema + `},{"name":"get_weather","input_schema":` + weatherSchema + `}]`, scriptText, scriptCalls},
	{"Responses", responsesPath, `"input":[{"role":"developer","content":"Be brief."},{"role":"user","content":"Take a note."}],"reasoning":{"summary":"auto"},` +
		`"include":["reasoning.encrypted_content"],"max_output_tokens":200,"stream":true,"store":false,"parallel_tool_calls":true,"tools":[` +
		`{"type":"function","name":"write_file","parameters":` + fileSchema + `},{"type":"function","name":"get_weather","parameters":` + weatherSchema + `}]`, scriptText, scriptCalls},
}

// with returns a kind with further fields, which override its own.
func (k agentKind) with(name, fields string) agentKind {
	k.name, k.fields = name, k.fields+","+fields
	return k
}

func (k agentKind) request(sampled bool) string {
	temperature := map[bool]int{false: 0, true: 1}[sampled]
	return fmt.Sprintf(`{"model":%q,"temperature":%d,%s}`, scriptedModel, temperature, k.fields)
}

func (k agentKind) allows(got sdkAnswer) bool {
	script := regexp.MustCompile("^" + scriptThought + "\x00" + k.text + "\x00" + k.calls + "$")
	return script.MatchString(strings.Join(strings.Fields(got.reasoning+"\x00"+got.text+"\x00"+got.calls), ""))
}

// agentTally counts the cuts of a kind, and those that went on. The others ended with an error.
type agentTally struct {
	cuts, continued int
	reasons         []string // of the errors
}

// judge requires of a cut stream the uncut answer, which is nil for a sampled one, or an error in its dialect.
func (a *agentTally) judge(t *testing.T, kind agentKind, cut string, got reply, uncut *sdkAnswer) (failure string) {
	t.Helper()
	a.cuts++
	switch answer, err := got.accumulate(kind.path); {
	case errors.Is(err, errFailed) && strings.Contains(got.body, "cannot be continued safely"):
		if uncut != nil && (!strings.HasPrefix(uncut.reasoning, answer.reasoning) || !strings.HasPrefix(uncut.text, answer.text) || !strings.HasPrefix(uncut.calls, strings.TrimSpace(answer.calls))) {
			t.Errorf("%s, %s, before the error: %+v", kind.name, cut, answer)
		}
		return regexp.MustCompile(`because .*Send the`).FindString(got.body)
	case err != nil:
		t.Errorf("%s, %s: %v\n%.3000s", kind.name, cut, err, got.body[max(0, len(got.body)-3000):])
	case !kind.allows(answer), uncut != nil && answer != *uncut:
		t.Errorf("%s, %s: %+v\nuncut: %+v", kind.name, cut, answer, uncut)
	default:
		a.continued++
	}
	return ""
}

// agentCuts says how to cut the kinds of stream.
type agentCuts struct {
	// r has a worker called "survivor", and waits long for one.
	r *router
	// victimURL is the engine that begins the streams. It needs room for `wave` of them at once.
	victimURL string
	sampled   bool
	// stride is 1 to cut after every event.
	stride int
}

const wave = 48

// triesForText is how often a stream is made if its text breaks off before a call. SGLang's parser drops the
// end of the text when its frontend falls behind, in a direct stream too. A fault of ours would show each time.
func (c agentCuts) triesForText(t *testing.T) int {
	if get(t, c.victimURL+"/v1/models").get("data.0.owned_by").Str == "sglang" {
		return 6
	}
	return 1
}

func (k agentKind) losesText(got reply) bool {
	answer, err := got.accumulate(k.path)
	return err == nil && k.text == scriptText && answer.calls != "" && !strings.HasSuffix(answer.text, "file.\n")
}

// cutEverywhere cuts a stream of the kind after each event of the engine's, from its first to the one with the
// finish. A greedy one loses its connection to the engine just there. A sampled one, which is one of four, has its worker killed.
func (c agentCuts) cutEverywhere(t *testing.T, kind agentKind) (tally agentTally) {
	t.Helper()
	r, body, tape := c.r, kind.request(c.sampled), startTape(t, c.victimURL)
	var uncut *sdkAnswer
	var cuts []tapeCut
	failures, tries, mostTries := map[string]int{}, map[tapeCut]int{}, c.triesForText(t)
	for first := true; first || len(cuts) > 0; first = false {
		name := "victim-" + freePort(t)
		victim := r.attach(name, tape.url)
		r.order("cordon", "survivor")
		if first {
			cuts, uncut = c.record(t, kind, tape)
		}
		held := cuts[:min(wave, len(cuts))]
		replies := make([]reply, len(held))
		var clients sync.WaitGroup
		for i, cut := range held {
			clients.Go(func() { replies[i] = r.post(kind.path, body, "X-Session-Id", cut.String()) })
		}
		await(t, func() error { return differs("held streams", tape.held.Load(), int64(len(held))) })
		if r.order("cordon", name); c.sampled {
			victim.kill()
		}
		r.order("uncordon", "survivor")
		tape.snap()
		clients.Wait()
		for i, cut := range held {
			if tries[cut]++; tries[cut] < mostTries && kind.losesText(replies[i]) {
				t.Logf("%s, cut %s is made again, as text was lost before the call", kind.name, cut)
				cuts = append(cuts, cut)
				continue
			}
			failures[tally.judge(t, kind, "cut "+cut.String(), replies[i], uncut)]++
		}
		if cuts = cuts[len(held):]; !c.sampled {
			victim.kill()
		}
		await(t, func() error { return differs("held streams", tape.held.Load(), 0) })
	}
	delete(failures, "")
	tally.reasons = slices.Collect(maps.Keys(failures))
	t.Logf("%s, sampled %v: %d of %d cuts continued %v", kind.name, c.sampled, tally.continued, tally.cuts, failures)
	return tally
}

// record has the victim serve the uncut streams, and returns where to cut them.
func (c agentCuts) record(t *testing.T, kind agentKind, tape *tape) (cuts []tapeCut, uncut *sdkAnswer) {
	t.Helper()
	takes := map[bool]int{false: 1, true: 4}[c.sampled]
	for take := range takes {
		var got reply
		for range c.triesForText(t) {
			if got = c.r.post(kind.path, kind.request(c.sampled), "X-Session-Id", tapeCut{take: take}.String()); !kind.losesText(got) {
				break
			}
		}
		answer, err := got.accumulate(kind.path)
		if err != nil || !kind.allows(answer) {
			t.Fatalf("%s, uncut: %+v, %v\n%s", kind.name, answer, err, got.body)
		} else if !c.sampled {
			uncut = &answer
		}
		for events := 1 + take*c.stride; events <= tape.eventsUpToFinish(take); events += takes * c.stride {
			cuts = append(cuts, tapeCut{take, events})
		}
	}
	slices.SortFunc(cuts, func(a, b tapeCut) int { return a.events - b.events })
	return cuts, uncut
}

// cutEveryKind returns the tally of each kind by its name, and their sum under "".
func (c agentCuts) cutEveryKind(t *testing.T) map[string]agentTally {
	t.Helper()
	tallies := map[string]agentTally{}
	for _, kind := range agentKinds {
		if kind.path == chatPath || c.r.post(kind.path, kind.request(false)).status == 200 {
			tally := c.cutEverywhere(t, kind)
			tallies[kind.name], tallies[""] = tally, agentTally{cuts: tallies[""].cuts + tally.cuts, continued: tallies[""].continued + tally.continued}
		}
	}
	return tallies
}
