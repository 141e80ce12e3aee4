package protocol

import (
	"errors"
	"net/url"
	"strings"
)

// ParseEngineURL returns an engine's base URL in the one form by which workers report it
// and routers look it up. Any user and password come apart from it, so that it can be
// shown. For the same reason no error quotes the text.
func ParseEngineURL(text string) (base *url.URL, credentials *url.Userinfo, err error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err = url.Parse(text)
	switch {
	case err == nil && strings.HasPrefix(base.Scheme, "grpc"):
		return nil, nil, errors.New("engines are not reached over gRPC; start this one as an HTTP server")
	case strings.HasPrefix(text, "http://unix:/"), err == nil && strings.HasSuffix(base.Scheme, "unix"), err == nil && base.Hostname() == "" && strings.HasSuffix(base.Path, ".sock"):
		return nil, nil, errors.New("engines are not reached over a Unix socket; give this one a port on 127.0.0.1 and an API key")
	case err != nil, base.Hostname() == "", base.Scheme != "http" && base.Scheme != "https", strings.ContainsAny(text, "?#"):
		return nil, nil, errors.New("an engine's URL is an HTTP URL without a query; give one like http://127.0.0.1:8000")
	}
	// People paste the base URL that they give to OpenAI clients.
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1")
	credentials, base.User = base.User, nil
	return base, credentials, nil
}
