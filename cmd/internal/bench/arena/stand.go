package arena

import (
	"context"
	"crypto/rand"
	"strings"
)

// Contestants of the overhead benchmark, beside the peers.
const (
	Nginx Router = "nginx"
	// Flotilla has its defaults, but for links that are not encrypted.
	Flotilla Router = "flotilla"
	// FlotillaSecret encrypts them.
	FlotillaSecret Router = "flotilla+secret"
)

// IsFlotilla reports whether the router is this project's.
func (r Router) IsFlotilla() bool { return strings.HasPrefix(string(r), string(Flotilla)) }

// Stand is a router that is ready for requests.
type Stand struct {
	URL string
	// Workers is empty for a router that calls the engines itself.
	Router, Workers Meter
}

// Raise starts a router in front of the engines, on a real clock. nginx is that program's path.
func (p Programs) Raise(ctx context.Context, stage *Stage, router Router, nginx string, engineURLs []string, withTLS bool) (*Stand, error) {
	var deployed deployment
	var keyPair string
	var err error
	if withTLS {
		if keyPair, err = writeKeyPair(ctx); err != nil {
			return nil, err
		}
	}
	switch router {
	case Nginx:
		deployed, err = deployNginx(ctx, nginx, keyPair, engineURLs)
	case Flotilla, FlotillaSecret:
		deployed, err = p.deploy(flotillaPrefix+"auto", engineURLs, 1)
	default:
		deployed, err = p.deploy(router, engineURLs, 1)
	}
	if err != nil {
		return nil, err
	}
	if withTLS {
		deployed.secure(router, keyPair)
	}
	var flags []string
	ready := len(engineURLs)
	switch router {
	case Nginx:
		ready = 0 // it lists no workers
	case FlotillaSecret:
		flags = []string{"--cluster-secret", rand.Text()}
	case smg:
		// Its default follows the host's cores, and queues most of 10,000 streams.
		flags = []string{"--max-concurrent-requests", "32768"}
	}
	groups, err := stage.bringUp(ctx, deployed, ready, flags...)
	if err != nil {
		return nil, err
	}
	stand := &Stand{URL: deployed.api}
	if stand.Router, err = NewMeter(groups[0]); err != nil {
		return nil, err
	}
	stand.Workers, err = NewMeter(groups[1:]...)
	return stand, err
}
