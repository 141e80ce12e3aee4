package cmdline

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Flags holds the values of an engine's flags, by FlagName. Methods that take several
// names take the spellings of one flag.
type Flags map[string][]string

// FlagName spells --a_b=1, --a-b.key, "--a-b 1" and --no-a-b alike.
func FlagName(word string) string {
	name := strings.TrimLeft(word, "-")
	if end := strings.IndexAny(name, "=. "); end >= 0 {
		name = name[:end]
	}
	return strings.TrimPrefix(strings.ReplaceAll(name, "_", "-"), "no-")
}

// ParseFlags keeps the last of a repeated flag, as the engines do.
func ParseFlags(words []string) Flags {
	found, name := Flags{}, ""
	for _, word := range words {
		if !strings.HasPrefix(word, "-") {
			found[name] = append(found[name], word)
			continue
		}
		name = FlagName(word)
		found[name] = nil
		if _, value, joined := strings.Cut(word, "="); joined {
			found[name], name = []string{value}, ""
		} else if strings.HasPrefix(strings.TrimLeft(word, "-"), "no-") {
			found[name], name = []string{"false"}, ""
		}
	}
	return found
}

// Has reports whether a flag is given, on or off.
func (f Flags) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, given := f[name]
		return given
	})
}

// On reports whether a switch is given, and not as off.
func (f Flags) On(names ...string) bool {
	return f.Has(names...) && !slices.Contains([]string{"false", "0", "off", "disabled"}, strings.ToLower(f.Value(names...)))
}

// Value returns a flag's first value, or "".
func (f Flags) Value(names ...string) string {
	for _, name := range names {
		if len(f[name]) > 0 {
			return f[name][0]
		}
	}
	return ""
}

// Number returns a flag's first value, or 0 if that is no number.
func (f Flags) Number(names ...string) int {
	number, _ := strconv.Atoi(f.Value(names...))
	return number
}

// Default sets a flag that is not given.
func (f Flags) Default(name string, values ...string) {
	if !f.Has(name) {
		f[name] = values
	}
}

// DefaultToYAML sets the flags that are not given from a YAML map of flags to values.
func (f Flags) DefaultToYAML(text []byte) {
	var settings map[string]any
	_ = yaml.Unmarshal(text, &settings) // the engine will complain
	for key, value := range settings {
		list, isList := value.([]any)
		if !isList {
			list = []any{value}
		}
		var values []string
		for _, item := range list {
			values = append(values, fmt.Sprint(item))
		}
		f.Default(FlagName(key), values...)
	}
}
