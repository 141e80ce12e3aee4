package launch

import (
	"fmt"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

// flags holds the values of an engine's flags, by flagName.
type flags map[string][]string

// flagName spells --a_b=1, --a-b.key and --no-a-b alike.
func flagName(word string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
	name, _, _ = strings.Cut(name, ".")
	return strings.TrimPrefix(strings.ReplaceAll(name, "_", "-"), "no-")
}

// parseFlags keeps the last of a repeated flag, as the engines do.
func parseFlags(words []string) flags {
	found, name := flags{}, ""
	for _, word := range words {
		if !strings.HasPrefix(word, "-") {
			found[name] = append(found[name], word)
			continue
		}
		name = flagName(word)
		found[name] = nil
		if _, value, joined := strings.Cut(word, "="); joined {
			found[name], name = []string{value}, ""
		}
	}
	return found
}

func (f flags) has(name string) bool {
	_, given := f[name]
	return given
}

func (f flags) value(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return f[name][0]
}

// addIndirect adds the flags that the engine takes from its config file and its
// environment. A file that cannot be read is left for the engine to complain of.
func (f flags) addIndirect(k *kind, env variables) {
	add := func(name string, values ...string) {
		if !f.has(name) {
			f[name] = values
		}
	}
	if k.yamlConfig && f.has("config") {
		var settings map[string]any
		text, _ := os.ReadFile(f.value("config"))
		_ = yaml.Unmarshal(text, &settings)
		for key, value := range settings {
			list, isList := value.([]any)
			if !isList {
				list = []any{value}
			}
			var values []string
			for _, item := range list {
				values = append(values, fmt.Sprint(item))
			}
			add(flagName(key), values...)
		}
	}
	if f.has("api-key-file") {
		text, _ := os.ReadFile(f.value("api-key-file"))
		add("api-key", strings.Fields(string(text))...)
	}
	for name, variable := range k.variables {
		if value := env[variable]; value != "" {
			add(name, value)
		}
	}
	if k == llamaCpp && f.has("api-key") {
		f["api-key"] = strings.Split(strings.Join(f["api-key"], ","), ",")
	}
}
