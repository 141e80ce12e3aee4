package model

import "slices"

// Task is what a request wants besides prose. The zero Task is prose alone.
type Task struct {
	Thinks bool
	// Calls are the tools of which the answer calls one, or two if Parallel.
	Calls    []Tool
	Parallel bool
	// Forced means that a grammar allows the calls and nothing else.
	Forced bool
	// Schema, if not empty, is the JSON Schema of a grammar for the answer's text.
	Schema string
}

// Tool is a function that the model may call.
type Tool struct {
	Name, Schema string
}

// IsProse reports whether the answer has no parts but text.
func (t *Task) IsProse() bool { return !t.Thinks && len(t.Calls) == 0 && t.Schema == "" }

// The text of a call, in the Hermes format, is CallHead name CallMiddle arguments CallTail.
const (
	CallHead   = CallStart + "\n{\"name\": \""
	CallMiddle = "\", \"arguments\": "
	CallTail   = "}\n" + CallEnd
)

var answerStart = Encode(turnStartText + "assistant\n")

// begun returns the tokens of the answer that a prompt ends inside.
func begun(prompt []Token) []Token {
	for i := len(prompt) - len(answerStart); i >= 0 && prompt[i] != EOS; i-- {
		if slices.Equal(prompt[i:i+len(answerStart)], answerStart) {
			return prompt[i+len(answerStart):]
		}
	}
	return nil
}

// HasThought reports whether a prompt ends in an answer whose reasoning is over.
func HasThought(prompt []Token) bool { return slices.Contains(begun(prompt), thinkEnd) }

// Script returns the output for a task, without its EOS, or at least limit tokens of it. The output starts with carried.
//
// If the prompt ends inside an answer the model goes on from there, but a grammar starts at its
// own start, as a real engine's does. The seed and the penalty choose words. All else depends
// only on the tokens so far, so any carried start of an answer leads to a valid end.
func Script(task Task, prompt, carried []Token, sampling Sampling, limit int) []Token {
	inPrompt := begun(prompt)
	w := &writer{context: NewContext(prompt[:len(prompt)-len(inPrompt)], sampling), inPrompt: inPrompt, carried: carried, limit: limit}
	if task.Thinks {
		w.literal(ThinkStart + "\n")
		w.sentence("")
		w.literal("\n" + ThinkEnd)
	}
	switch {
	case task.Forced:
		w.skipPrompt()
		w.calls(task)
	case task.Schema != "":
		w.skipPrompt()
		w.json(task.Schema)
	default:
		if task.Thinks {
			w.literal("\n\n")
		}
		if w.sentence(""); len(task.Calls) > 0 {
			w.literal("\n")
			w.calls(task)
		} else {
			w.sentence(" ")
		}
	}
	return append(w.output, w.carried...)
}

// writer goes through an answer from its start, and takes the tokens that exist already in place of its own.
type writer struct {
	context           Context
	inPrompt, carried []Token // those not yet passed
	output            []Token
	limit             int
}

func (w *writer) put(t Token) Token {
	if len(w.inPrompt) > 0 {
		t, w.inPrompt = w.inPrompt[0], w.inPrompt[1:]
		w.context.remember(t)
		return t
	}
	if len(w.carried) > 0 {
		t, w.carried = w.carried[0], w.carried[1:]
	}
	w.context.Take(t)
	w.output = append(w.output, t)
	return t
}

func (w *writer) skipPrompt() {
	for len(w.inPrompt) > 0 {
		w.put(EOS)
	}
}

func (w *writer) isFull() bool { return len(w.output) >= w.limit }

func (w *writer) literal(text string) {
	for _, t := range Encode(text) {
		w.put(t)
	}
}

// pick returns a number below n.
func (w *writer) pick(n int) int { return int(mix(w.context.hash) >> 1 % uint64(n)) }

// beginSentence makes the next word a capital, after a lead that is a space or nothing.
func (w *writer) beginSentence(lead string) {
	if w.context.sentence = 0; lead == "" {
		w.context.last = '\n'
	}
}

func (w *writer) sentence(lead string) {
	for w.beginSentence(lead); w.put(w.context.predict()) != '.'; {
		continue
	}
}

func (w *writer) calls(task Task) {
	first, count := w.pick(len(task.Calls)), 1
	if task.Parallel {
		count = min(len(task.Calls), 2)
	}
	for i := range count {
		if i > 0 {
			w.literal("\n")
		}
		tool := task.Calls[(first+i)%len(task.Calls)]
		w.literal(CallHead + tool.Name + CallMiddle)
		w.json(tool.Schema)
		w.literal(CallTail)
	}
}
