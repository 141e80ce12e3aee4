package shell

import (
	"os"
	"strings"

	"github.com/alecthomas/kong"
)

// EnvPrefix starts the name of every environment variable that sets a flag.
const EnvPrefix = "FLOTILLA_"

func envName(flag *kong.Flag) string {
	return EnvPrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// envValue returns what the environment sets the flag to, or "" for nothing.
// An empty variable counts as unset, since that is how Compose and Helm pass on
// a value that nobody gave. checkGuards refuses one where that would open a door.
func envValue(flag *kong.Flag) string {
	value := os.Getenv(envName(flag))
	// For a Service named flotilla, Kubernetes puts FLOTILLA_PORT=tcp://IP:PORT
	// into every pod of the namespace.
	if strings.HasSuffix(flag.Name, "port") && (strings.HasPrefix(value, "tcp://") || strings.HasPrefix(value, "udp://")) {
		return ""
	}
	return value
}

// addEnvironment gives each flag its variable. kong parses any variable that
// exists, so one that counts as unset is kept from it.
func addEnvironment(k *kong.Kong) error {
	return kong.Visit(k.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Name != "help" {
			if _, exists := os.LookupEnv(envName(flag)); !exists || envValue(flag) != "" {
				flag.Envs = append(flag.Envs, envName(flag))
				flag.Tag.Envs = flag.Envs
			}
		}
		return next(nil)
	})
}
