package demo

import (
	"fmt"
	"net"
	"slices"
	"strconv"
)

// LlamaCppEngines returns two runs of a llama-server command, with different
// limits. Both speculate from n-grams, which needs no draft model.
func LlamaCppEngines(command []string) ([]Engine, error) {
	const slots = 2
	var engines []Engine
	for _, size := range []struct {
		name  string
		limit int
	}{{"llamacpp-large", 4096}, {"llamacpp-small", 2048}} {
		// The port is held until the end, so that the next engine gets another.
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close()
		addr := listener.Addr().String()
		host, port, _ := net.SplitHostPort(addr)
		engines = append(engines, Engine{Name: size.name, Addr: addr, Command: slices.Concat(command, []string{
			"--host", host, "--port", port, "--metrics", "--parallel", strconv.Itoa(slots), "--ctx-size", strconv.Itoa(slots * size.limit),
			"--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "2", "--spec-ngram-simple-size-m", "4",
		})})
	}
	return engines, nil
}
