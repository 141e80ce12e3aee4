package model

import "strings"

// Message is one turn of a conversation.
type Message struct {
	Role, Text string
}

// Ending is how a rendered conversation ends.
type Ending int

const (
	// NewAnswer opens an assistant's turn after the last message.
	NewAnswer Ending = iota
	// Continued leaves the last message open.
	Continued
	// Closed ends with the last message.
	Closed
)

// Render writes a conversation as ChatML. It trims nothing, so a continued
// answer has exactly the text of the answer as it was generated.
func Render(messages []Message, ending Ending) string {
	var text strings.Builder
	for i, m := range messages {
		text.WriteString(turnStartText + m.Role + "\n")
		text.WriteString(m.Text)
		if ending != Continued || i < len(messages)-1 {
			text.WriteString(eosText + "\n")
		}
	}
	if ending == NewAnswer {
		text.WriteString(turnStartText + "assistant\n")
	}
	return text.String()
}
