package sglang

import (
	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// checkSalt refuses a request that would share the prefix cache with other keys. SGLang
// reads cache_salt only where it generates, but not in Ollama's API; /invocations is its chat route by another name.
// What an operator has allowed, and audio, which no salt of any engine covers, are let through.
func (settings serverSettings) checkSalt(request engine.Request) error {
	route := request.Route
	readsSalt := route.Dialect.Generates() || route.Path == "/invocations" || route.Path == vertexGenerate
	exempt := !route.RunsModel() || route.Unlisted || route.Dialect == protocol.DialectAudio
	if !request.OtherSalts || settings.LacksPrefixCache || readsSalt || exempt {
		return nil
	}
	return engine.NoSalt("SGLang", route.Path, "Start it with --disable-radix-cache")
}
