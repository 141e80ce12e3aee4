package weights

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/weights/checkpoint"
)

// identifier returns the function with which a round finds e's checkpoint. It runs under t.mu, and the function does not.
func (t *Tracker) identifier(e *entry) func(context.Context) protocol.Checkpoint {
	catalog, model, last := t.seen.Catalog, e.model, e.model.Weights.Measured
	given := func(c protocol.Checkpoint) func(context.Context) protocol.Checkpoint {
		return func(context.Context) protocol.Checkpoint { return c }
	}
	switch {
	case catalog.Weights.RootsAreDigests:
		return given(protocol.Checkpoint{Kind: "digest", ID: model.Root})
	case last != nil && !t.changeable(e):
		return given(last.Checkpoint)
	}
	query := checkpoint.Query{Engine: catalog.Source, Source: catalog.Source, LoadedAfter: e.absent, WatchedSince: t.created}
	if e != t.base {
		query.Source = model.Root
	}
	var base protocol.Checkpoint
	if measured := t.base.model.Weights.Measured; measured != nil {
		base = measured.Checkpoint
	}
	var unknowable error
	switch {
	case catalog.Weights.Replaceable:
		unknowable = errors.New("the engine takes new weights at its own port")
	case !t.local:
		unknowable = errors.New("the engine's URL is not an address of this machine")
	case model.Parent != "" && !base.Known():
		unknowable = errors.New("the checkpoint of its base is unknown")
	}
	tells := last == nil && model.Weights.Declared == ""
	return func(ctx context.Context) (found protocol.Checkpoint) {
		err := unknowable
		if err == nil {
			found, err = checkpoint.Identify(ctx, query)
		}
		if err == nil && last == nil {
			t.log.Info("identified the checkpoint", "model", model.ID, "kind", found.Kind, "id", found.ID)
		} else if err != nil && tells {
			t.log.Info("the checkpoint is unknown, so answers move only between engines that measure exactly alike or have the same --weights-version",
				"model", model.ID, "reason", err)
		}
		if model.Parent != "" && found.Known() {
			found = protocol.Checkpoint{Kind: found.Kind + " on " + base.Kind, ID: found.ID + " on " + base.ID}
		}
		return found
	}
}

// isLocal reports an engine on loopback or on another address of this machine, where one that prefills may have to listen.
func isLocal(engine *url.URL) bool {
	ip, err := netip.ParseAddr(engine.Hostname())
	if err != nil {
		return engine.Hostname() == "localhost"
	}
	own, _ := net.InterfaceAddrs() // then only loopback counts
	return ip.IsLoopback() || ip.IsUnspecified() || slices.ContainsFunc(own, func(address net.Addr) bool {
		prefix, err := netip.ParsePrefix(address.String())
		return err == nil && prefix.Addr() == ip
	})
}
