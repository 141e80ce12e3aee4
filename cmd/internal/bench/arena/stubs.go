package arena

import (
	"context"
	"net"
	"os"
)

// StartStubs runs stub engines in one process, and returns their URLs. The program
// that is running must have flotilla-bench's `stubs` command.
func StartStubs(ctx context.Context, stage *Stage, count int) (urls []string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(count)
	if err != nil {
		return nil, err
	}
	command := []string{self, "stubs"}
	for _, port := range ports {
		command, urls = append(command, net.JoinHostPort(loopback, port)), append(urls, localURL(port))
	}
	if _, err := stage.Start(command...); err != nil {
		return nil, err
	}
	// They listen in order, and any JSON object passes for an empty list.
	return urls, awaitWorkers(ctx, urls[count-1]+"/version", 0)
}
