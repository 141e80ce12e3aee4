// Package placeholder knows what is left in the place of a key or a secret that nothing
// filled in. Taken at its word, that would be one which anyone can guess.
package placeholder

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// unfilled goes by whole forms, since random keys and hashes have dollar signs and brackets too.
	unfilled = regexp.MustCompile(strings.Join([]string{
		`^\$\{.*\}$`, `^\$\(.*\)$`, "^`[a-z]+ .*`$", // a shell, systemd or Kubernetes
		`^\$(env:\w+|[A-Z]+\d*(_[A-Z\d]+)*|[a-z]+\d*(_[a-z\d]+)*)$`, // $NAME
		`^([\w.:/-]*(\$\{\w+(:[^}]*)?\}|\$\(\w+\)))+[\w.:/-]*$`,     // within plain text, as in sk-${NAME}
		`^\$\{\w+:-`,                             // ${NAME:-a,b}, cut at its comma
		`^\{\{.*\}\}$`, `^%\w+%$`, `^<[\w -]+>$`, // a template, Windows or an example
	}, "|"))
	// nothing is how programs print a value that they lack, and how people switch one off.
	nothing = regexp.MustCompile(`(?i)^(null|nil|none|undefined|true|false|yes|no|on|off|disabled|revoked|\[\]|\{\})$`)
)

// Check refuses a text that only stands for a value. The error starts with
// subject, such as "a key", and does not quote the text, which may be secret in part.
func Check(subject, text string) error {
	switch {
	case unfilled.MatchString(text):
		return fmt.Errorf("%s is a placeholder, such as ${NAME} or $(command), that was not filled in; give the value itself", subject)
	case nothing.MatchString(text):
		return fmt.Errorf("%s is a word such as false, null or none, which anyone can guess; to go without, leave it out", subject)
	}
	return nil
}

// CheckTag refuses a YAML tag such as !ENV or !secret, by which other programs look
// a value up. It takes the tag's short form.
func CheckTag(tag string) error {
	if strings.HasPrefix(tag, "!!") {
		return nil
	}
	return errors.New("the value is behind a YAML tag, such as !ENV, and nothing fills those in; give the value itself, in quotes if it begins with that mark")
}
