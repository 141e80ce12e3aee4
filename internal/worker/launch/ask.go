package launch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"flotilla/internal/worker/cmdline"
)

const (
	// helpTimeout allows for a Python engine that imports its libraries from a network disk.
	helpTimeout = 3 * time.Minute
	maxHelp     = 4 << 20
)

// askForFlags returns the flags that depend on the engine's release. It runs the
// command once, for its help text.
func (p *Plan) askForFlags(ctx context.Context, timeout time.Duration) ([]string, error) {
	args, env := p.command([]string{p.setup.Question.Flag})
	var help boundedText
	process, err := startProcess(args, env, &help)
	if err != nil {
		return nil, err
	}
	select {
	case <-process.ended:
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(timeout):
		err = fmt.Errorf("it did not answer within %s", timeout)
	}
	if process.stop(0); err == nil && process.ending != "exit status 0" {
		err = errors.New(process.ending)
	}
	if err != nil {
		return nil, err
	}
	return p.notGiven(p.setup.Question.Choose(cmdline.Help(help))), nil
}

// boundedText drops what is written past maxHelp.
type boundedText []byte

func (b *boundedText) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), maxHelp-len(*b))]...)
	return len(data), nil
}
