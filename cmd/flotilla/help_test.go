package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	var help strings.Builder
	parser := kong.Must(&cli{}, kong.Name("flotilla"), kong.Writers(&help, &help), kong.Exit(func(int) {}))
	commands := parser.Model.Leaves(true)
	if len(commands) == 0 {
		t.Fatal("there are no commands")
	}
	for _, command := range commands {
		help.Reset()
		_, _ = parser.Parse(append(strings.Fields(command.Path()), "--help")) // it goes on to miss the arguments
		if !strings.Contains(help.String(), "\n    "+command.FullPath()) {
			t.Errorf("the help of %s has no example:\n%s", command.Name, &help)
		}
	}
}
