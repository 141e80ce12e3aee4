package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"flotilla/worker/sim/internal/api"
	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/nixl"
)

const nixlConnector = "NixlConnector"

// KVTransfer describes a server's NixlConnector. Zero values give the defaults stated.
type KVTransfer struct {
	// Role is kv_producer, kv_consumer or kv_both: the last. As in vLLM, it is not enforced.
	Role string
	// EngineID is in each ticket: a new one for each server.
	EngineID string
	// Recompute is the policy for a transfer that fails: the request fails too.
	Recompute bool
	// Lease is how long blocks are kept for another engine: 30 s. Speed does not change it.
	Lease time.Duration
	// Host and Port are where the side channel listens: 127.0.0.1, and a free port. Each further rank takes the next port.
	Host string
	Port int

	// Bandwidth is the bytes a second that a rank sends, and that it receives: 50e9, or 400 Gb/s.
	Bandwidth float64
	// TokenBytes is the size of a token in the cache: 131,072, as for Llama-3.1-8B.
	TokenBytes float64
	// Latency is added to each transfer: none.
	Latency time.Duration

	// For tests that use no sockets.
	listen func(ctx context.Context, network, address string) (net.Listener, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// transferConfig is vLLM's --kv-transfer-config.
type transferConfig struct {
	Connector string `json:"kv_connector"`
	EngineID  string `json:"engine_id"`
	Role      string `json:"kv_role"`
	Policy    string `json:"kv_load_failure_policy"`
	Extra     struct {
		LeaseSeconds float64 `json:"kv_lease_duration"`
	} `json:"kv_connector_extra_config"`
}

// ParseKVTransfer reads vLLM's --kv-transfer-config, and ignores the fields that mean nothing to a simulator.
func ParseKVTransfer(text string) (*KVTransfer, error) {
	var c transferConfig
	switch err := json.Unmarshal([]byte(text), &c); {
	case err != nil:
		return nil, err
	case c.Connector != nixlConnector:
		return nil, fmt.Errorf("kv_connector is %q, and the simulator has only %s", c.Connector, nixlConnector)
	case c.Role == "":
		return nil, errors.New("kv_role is missing: give kv_producer, kv_consumer or kv_both")
	case c.Policy != "" && c.Policy != "fail" && c.Policy != "recompute":
		return nil, fmt.Errorf("kv_load_failure_policy %q is neither fail nor recompute", c.Policy)
	}
	return &KVTransfer{
		Role: c.Role, EngineID: c.EngineID, Recompute: c.Policy == "recompute",
		Lease: time.Duration(c.Extra.LeaseSeconds * float64(time.Second)),
	}, nil
}

func (t KVTransfer) withDefaults() *KVTransfer {
	t.Role = cmp.Or(t.Role, "kv_both")
	t.EngineID = cmp.Or(t.EngineID, fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", rand.Uint32(), rand.N(1<<16), rand.N(1<<12), rand.N(1<<12), rand.Int64N(1<<48)))
	t.Lease = cmp.Or(t.Lease, 30*time.Second)
	t.Host = cmp.Or(t.Host, "127.0.0.1")
	t.Bandwidth = cmp.Or(t.Bandwidth, 50e9)
	t.TokenBytes = cmp.Or(t.TokenBytes, 1<<17)
	if t.listen == nil {
		t.listen, t.dial = new(net.ListenConfig).Listen, new(net.Dialer).DialContext
	}
	return &t
}

func (t *KVTransfer) validate() error {
	switch {
	case t == nil:
	case t.Role != "kv_producer" && t.Role != "kv_consumer" && t.Role != "kv_both":
		return fmt.Errorf("kv_role %q is not kv_producer, kv_consumer or kv_both", t.Role)
	case min(t.Lease, t.Latency) < 0, min(t.Bandwidth, t.TokenBytes) < 0, math.IsNaN(t.Bandwidth + t.TokenBytes):
		return errors.New("the lease, latency, bandwidth and size of transfers must be positive")
	}
	return nil
}

// connector is a rank's, with the address that its tickets give.
type connector struct {
	*nixl.Connector
	source nixl.Source
}

// connect opens the side channel of each rank.
func (s *Server) connect(ctx context.Context) error {
	t := s.config.KVTransfer
	s.connectors, s.transfers = map[*engine.Engine]connector{}, newTransferHistograms()
	for i, rank := range s.ranks {
		source := nixl.Source{EngineID: t.EngineID, Host: t.Host}
		if len(s.ranks) > 1 {
			source.EngineID += "_dp" + strconv.Itoa(i)
		}
		if t.Port != 0 {
			source.Port = t.Port + i
		}
		listener, err := t.listen(ctx, "tcp", net.JoinHostPort(t.Host, strconv.Itoa(source.Port)))
		if err != nil {
			return fmt.Errorf("open the side channel: %w", err)
		}
		if address, ok := listener.Addr().(*net.TCPAddr); ok {
			source.Port = address.Port
		}
		config := nixl.Config{
			EngineID: source.EngineID, Model: s.config.Model, Lease: t.Lease, Recompute: t.Recompute,
			BlockBytes: t.TokenBytes * engine.BlockSize, Latency: s.config.scaled(t.Latency),
			Dial: t.dial, Faults: s.faults, Observe: s.transfers.observer(s.rankLabels(i)),
		}
		if !s.config.Instant {
			config.Bandwidth = t.Bandwidth * s.config.Speed
		}
		c := nixl.New(config, rank, listener)
		s.connectors[rank] = connector{c, source}
		s.engines.Go(func() {
			<-ctx.Done()
			c.Close()
		})
	}
	return nil
}

// ticket returns what a request asks of the connector, which is nothing if there is none.
func (s *Server) ticket(body []byte) api.Ticket {
	if s.connectors == nil {
		return api.Ticket{}
	}
	return api.ReadTicket(body)
}

// giveBack frees the blocks of a ticket whose request never reaches a rank.
func (s *Server) giveBack(ticket api.Ticket) {
	if ticket.RemotePrefill {
		s.connectors[s.ranks[0]].GiveBack(ticket.Source)
	}
}

func (s *Server) serveExpireLeases(w http.ResponseWriter, _ *http.Request) {
	s.expireLeases()
	writeJSON(w, http.StatusOK, []byte("{}"))
}

func (s *Server) expireLeases() {
	for _, rank := range s.ranks {
		rank.ExpireLeases()
	}
}

// serveInfo gives the part of vLLM's /server_info that tells how an engine transfers.
func (s *Server) serveInfo(w http.ResponseWriter, r *http.Request) {
	var transfer *transferConfig
	host, port := "localhost", 5600
	if t := s.config.KVTransfer; t != nil {
		transfer = &transferConfig{Connector: nixlConnector, EngineID: t.EngineID, Role: t.Role, Policy: "fail"}
		if transfer.Extra.LeaseSeconds = t.Lease.Seconds(); t.Recompute {
			transfer.Policy = "recompute"
		}
		host, port = t.Host, s.connectors[s.ranks[0]].source.Port
	}
	model, _ := json.Marshal(s.config.Model) // these always encode
	config, _ := json.Marshal(fmt.Sprintf("model='%s', dtype=torch.bfloat16", s.config.Model))
	if r.URL.Query().Get("config_format") == "json" {
		connector, _ := json.Marshal(transfer)
		config = fmt.Appendf(nil, `{"model_config":{"model":%s,"dtype":"torch.bfloat16"},"cache_config":{"block_size":%d,"cache_dtype":"auto"},`+
			`"parallel_config":{"tensor_parallel_size":1,"pipeline_parallel_size":1,"data_parallel_size":%d},"kv_transfer_config":%s}`,
			model, engine.BlockSize, len(s.ranks), connector)
	}
	writeJSON(w, http.StatusOK, fmt.Appendf(nil,
		`{"vllm_config":%s,"vllm_env":{"VLLM_NIXL_SIDE_CHANNEL_HOST":%q,"VLLM_NIXL_SIDE_CHANNEL_PORT":%d},"system_env":{}}`, config, host, port))
}
