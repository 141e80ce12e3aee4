package access

import (
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// maxTypos is how many wrong characters still make a name a setting's.
const maxTypos = 2

var (
	// Either of these is a fair name alone. Together they are one holder, written as a record.
	nameField = regexp.MustCompile(`^((user|key|client)?-?(name|id)|user|client|owner)$`)
	keyField  = regexp.MustCompile(`^(api-?)?(key|token|secret)s?$`)

	// figure is a small number or a date.
	figure = regexp.MustCompile(`^([+-]?\d{1,3}(\.\d+)?|\d{4}-\d\d-\d\d)$`)
	// priorityValue may be longer, and is still too short for a key that happens to have only digits.
	priorityValue = regexp.MustCompile(`^[+-]?\d{1,7}$`)
)

// checkStraySettings refuses a line of a key file that was not meant as "NAME: KEY".
// Its value would open the API.
func checkStraySettings(root *yaml.Node) error {
	var nameAt, keyAt *yaml.Node
	for i := 0; i < len(root.Content); i += 2 {
		name, value := root.Content[i], root.Content[i+1]
		written := settingOf(name)
		for _, setting := range []string{"best-priority", "cache-salt"} {
			if levenshtein.ComputeDistance(written, setting) <= maxTypos {
				return faultAt(name, `%s is a setting, not a name; indent it under its name, beside "key: KEY"`, setting)
			}
		}
		isFigure := figure.MatchString(value.Value) || strings.Contains(written, "prio") && priorityValue.MatchString(value.Value)
		switch {
		case isFigure && value.ShortTag() != "!!str":
			return faultAt(name, "this looks like a setting, and its value would be a key; "+
				"indent best-priority or cache-salt under its name, or put the value in quotes if it is a key")
		case nameField.MatchString(written) && value.Kind == yaml.ScalarNode:
			nameAt = name
		case keyField.MatchString(written):
			keyAt = name
		}
	}
	if nameAt != nil && keyAt != nil {
		return faultAt(keyAt, `this and line %d look like the fields of one holder, whose name would be a key; write one line, "NAME: KEY"`, nameAt.Line)
	}
	return nil
}
