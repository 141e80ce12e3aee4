package arena

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"flotilla/cmd/internal/bench/stub"
)

const (
	startTimeout = time.Minute
	pollInterval = 50 * time.Millisecond
)

var listClient = &http.Client{Transport: &http.Transport{TLSClientConfig: stub.TrustAny()}}

// awaitWorkers polls a URL until its list has that many workers that take requests.
// With none wanted, any list will do.
func awaitWorkers(ctx context.Context, listURL string, want int) error {
	return poll(ctx, func(ctx context.Context) error {
		if ready, err := countReady(ctx, listURL); err != nil || ready < want {
			return fmt.Errorf("%d of %d workers were ready", ready, want)
		}
		return nil
	})
}

// poll repeats a check of something that is starting, until it passes.
func poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}

func countReady(ctx context.Context, listURL string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, listURL, nil)
	if err != nil {
		return 0, err
	}
	req.Close = true
	resp, err := listClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	var list struct {
		Workers []struct {
			State   string `json:"state"`      // Flotilla's
			Healthy bool   `json:"is_healthy"` // the peers'
		} `json:"workers"`
		Instances []struct {
			Endpoint string `json:"endpoint"`
		} `json:"instances"` // Dynamo's
	}
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return 0, err
	}
	var ready int
	for _, w := range list.Workers {
		if w.State == "ready" || w.Healthy {
			ready++
		}
	}
	for _, instance := range list.Instances {
		if instance.Endpoint == "generate" {
			ready++
		}
	}
	return ready, nil
}
