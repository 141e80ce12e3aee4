package launch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
)

// The ports of engines lie below the range of outgoing connections, which could take
// one while its engine loads or restarts.
const firstPort, portRange = 10000, 10000

// portPool hands out the ports of one worker's engines, each once.
type portPool struct{ taken []int }

// take returns the first of count ports in a row that are free on host.
func (p *portPool) take(host string, count int) (int, error) {
	if count > portRange {
		return 0, fmt.Errorf("cannot find %d free ports for the engine", count)
	}
	var err error
	for range 100 {
		first := firstPort + rand.IntN(portRange-count+1)
		if err = p.try(host, first, count); err == nil {
			for i := range count {
				p.taken = append(p.taken, first+i)
			}
			return first, nil
		}
	}
	return 0, fmt.Errorf("find a free port for the engine: %w", err)
}

func (p *portPool) try(host string, first, count int) error {
	for port := first; port < first+count; port++ {
		if slices.Contains(p.taken, port) {
			return errors.New("all are taken")
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			return err
		}
		_ = listener.Close()
	}
	return nil
}
