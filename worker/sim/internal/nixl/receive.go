package nixl

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"flotilla/worker/sim/internal/engine"
)

// renewalsPerLease is how often vLLM renews a lease in the time that it lasts.
const renewalsPerLease = 6

// Pull fetches the prompt of a job's Remote sequence in the background, and keeps its lease alive
// until then. If the request's context ends first, the blocks are given back.
func (c *Connector) Pull(request context.Context, job *engine.Job, index int, from Source) {
	c.spawn(func() {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		defer context.AfterFunc(request, cancel)()
		c.spawn(func() { c.renew(ctx, from) })

		var blocks int
		select {
		case blocks = <-job.Wanted(index):
		case <-ctx.Done():
		}
		if blocks == 0 {
			c.GiveBack(from)
			return
		}
		switch content, err := c.read(ctx, from, float64(blocks)*c.config.BlockBytes); {
		case err == nil:
			job.Deliver(index, content)
		case ctx.Err() != nil:
			c.GiveBack(from)
		default:
			job.Undelivered(index, c.config.Recompute)
		}
	})
}

// GiveBack tells an engine, in the background, that the blocks of a ticket will not be read.
func (c *Connector) GiveBack(to Source) {
	c.spawn(func() {
		ctx, cancel := context.WithTimeout(c.ctx, c.config.Lease)
		defer cancel()
		_, _ = c.call(ctx, releasePath, message{Source: to}) // or else the lease ends by itself
	})
}

func (c *Connector) renew(ctx context.Context, at Source) {
	for {
		select {
		case <-time.After(c.config.Lease / renewalsPerLease):
		case <-ctx.Done():
			return
		}
		if !c.config.Faults.DropsRenewals() {
			_, _ = c.call(ctx, renewPath, message{Source: at}) // the read finds out if the engine is gone
		}
	}
}

// read takes as long as the slower of the two links needs. Like vLLM's, it has no deadline.
func (c *Connector) read(ctx context.Context, from Source, size float64) (engine.Content, error) {
	began := time.Now()
	if err := c.config.Faults.AwaitRead(ctx); err != nil {
		return engine.Content{}, err
	}
	select {
	case <-time.After(c.config.Latency):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var arriving sync.WaitGroup
	arriving.Go(func() { _ = c.in.carry(ctx, size) })
	content, err := c.call(ctx, readPath, message{Source: from, Bytes: size})
	if err != nil {
		cancel()
	}
	if arriving.Wait(); err == nil {
		c.config.Observe(size, time.Since(began))
	}
	return content, err
}

func (c *Connector) call(ctx context.Context, path string, m message) (content engine.Content, err error) {
	m.Model = c.config.Model
	body, err := json.Marshal(m)
	if err != nil {
		return content, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+net.JoinHostPort(m.Host, strconv.Itoa(m.Port))+path, bytes.NewReader(body))
	if err != nil {
		return content, err
	}
	reply, err := c.client.Do(request)
	if err != nil {
		return content, err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return content, fmt.Errorf("the side channel answered %s", reply.Status)
	}
	err = json.NewDecoder(reply.Body).Decode(&content)
	return content, err
}
