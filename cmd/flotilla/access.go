package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"flotilla/internal/router"
)

// accessFlags say who may use a router's HTTP ports.
type accessFlags struct {
	APIKey           []string `name:"api-key" guard:"" placeholder:"KEY" help:"Key that clients must send. Repeatable; commas separate keys too."`
	APIKeyFile       string   `name:"api-key-file" guard:"" placeholder:"FILE" help:"YAML file of named keys, a line \"NAME: KEY\" for each. Read again when it changes."`
	SharePrefixCache bool     `help:"Let API keys reuse each other's cached prompts, by which one can guess another's. Keys with a cache-salt stay apart."`
	AdminKey         []string `guard:"" placeholder:"KEY" help:"Key of the admin port, needed if that is open beyond loopback. Repeatable."`
	ExposeKeyMetrics bool     `help:"Keep the API keys' names and usage in /metrics, which needs no key, when the admin port is open beyond loopback."`
	SSLCertfile      string   `name:"ssl-certfile" guard:"" placeholder:"FILE" help:"Serve the API over TLS with this certificate chain. Read again when it changes."`
	SSLKeyfile       string   `name:"ssl-keyfile" guard:"" placeholder:"FILE" help:"Its key, if that is not in the same file."`
	AllowedOrigins   []string `sep:"none" placeholder:"ORIGIN" help:"Let web pages of this origin call the API, such as https://chat.example.com or *. Repeatable, or a JSON list."`
	EnablePprof      bool     `help:"Serve Go's profiles at /debug/pprof/ on the admin port."`
}

func (f *accessFlags) apply(config *router.Config) (err error) {
	if f.SSLKeyfile != "" && f.SSLCertfile == "" {
		return errors.New("--ssl-keyfile needs --ssl-certfile too")
	}
	config.APIKeys, config.APIKeyFile, config.AdminKeys = f.APIKey, f.APIKeyFile, f.AdminKey
	config.CertFile, config.KeyFile = f.SSLCertfile, cmp.Or(f.SSLKeyfile, f.SSLCertfile)
	config.SharePrefixCache, config.Profiling, config.ExposeKeyMetrics = f.SharePrefixCache, f.EnablePprof, f.ExposeKeyMetrics
	config.AllowedOrigins, err = parseOrigins(f.AllowedOrigins)
	return err
}

// parseOrigins takes each value as a list with commas, or in JSON as vLLM does.
func parseOrigins(values []string) (origins []string, err error) {
	for _, value := range values {
		var list []string
		if json.Unmarshal([]byte(value), &list) != nil {
			list = strings.Split(value, ",")
		}
		for _, origin := range list {
			origin = strings.TrimSuffix(strings.TrimSpace(origin), "/")
			parsed, err := url.Parse(strings.Replace(origin, "*", "0", 1))
			if origin != "*" && (err != nil || parsed.Scheme == "" || parsed.Host == "" || parsed.Path != "" || strings.Count(origin, "*") > 1) {
				return nil, fmt.Errorf("--allowed-origins: %q is not an origin; give one like https://chat.example.com, https://*.example.com or *", origin)
			}
			origins = append(origins, origin)
		}
	}
	return origins, nil
}
