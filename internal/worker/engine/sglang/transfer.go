package sglang

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

const transferRemedy = "Start SGLang with --disaggregation-mode prefill or decode, and give the worker that --role. " +
	"An SGLang server has one role for life, so --role any does not work with it."

// transferSettings is the part of /server_info that is about handing over a cache.
type transferSettings struct {
	Mode          protocol.Role `json:"disaggregation_mode"` // "null" on a server that runs requests whole
	Backend       string        `json:"disaggregation_transfer_backend"`
	Host          string        `json:"host"`
	BootstrapPort int           `json:"disaggregation_bootstrap_port"`
	// Reserved is the room that a decode server wants beside a prompt before it takes it.
	Reserved int `json:"num_reserved_decode_tokens"`
	// LogInterval is the steps after which a rank renews its gauges.
	LogInterval int `json:"decode_log_interval"`
	Machines    int `json:"nnodes"`
	// States have Variables only under SGLANG_EXPOSE_OWN_ENV_VARS.
	States []struct {
		Variables map[string]string `json:"env_vars"`
	} `json:"internal_states"`

	Dtype        string `json:"dtype"`
	CacheDtype   string `json:"kv_cache_dtype"`
	Quantization string `json:"quantization"`
	LoadFormat   string `json:"load_format"`
	Overrides    string `json:"json_model_override_args"`
	Allocation   string `json:"disaggregation_decode_allocation_policy"`
	TopLogprobs  int    `json:"disaggregation_max_top_logprobs_num"`
}

func (s transferSettings) hasRole() bool { return s.Mode == protocol.RolePrefill || s.decodes() }

// decodes reports a server that can compute no prompt.
func (s transferSettings) decodes() bool { return s.Mode == protocol.RoleDecode }

// transferKind names what must be equal in a pair. A decode server dies of a partner with another page size, cache type
// or draft cache. The rest changes what a checkpoint computes, which on a decode server no measurement would show.
func (s serverSettings) transferKind() string {
	parts := []string{"SGLang " + s.Version, s.Backend, fmt.Sprint("page size ", s.PageSize), "dtype " + s.Dtype, "cache dtype " + s.CacheDtype}
	add := func(isUnusual bool, part string) {
		if isUnusual {
			parts = append(parts, part)
		}
	}
	add(s.Quantization != "", "quantization "+s.Quantization)
	add(s.LoadFormat == "dummy", "dummy weights")
	add(cmp.Or(s.Overrides, "{}") != "{}", fmt.Sprintf("model overrides %08x", uint32(xxhash.Sum64String(s.Overrides))))
	add(slices.Contains([]string{"DFLASH", "DSPARK"}, s.Speculation), s.Speculation)
	add(cmp.Or(s.Allocation, "early") != "early", "allocation policy "+s.Allocation)
	add(cmp.Or(s.TopLogprobs, 128) != 128, fmt.Sprint(s.TopLogprobs, " top logprobs"))
	return strings.Join(parts, ", ")
}

// describeTransfer fills in what the traits say of splitting a request.
func (s *adapter) describeTransfer(ctx context.Context, settings serverSettings, traits *engine.Traits) error {
	switch {
	case !settings.hasRole():
		traits.TransferRemedy = transferRemedy
		return nil
	case settings.Backend == "fake":
		return errors.New("SGLang has --disaggregation-transfer-backend fake, under which it makes its answers up; choose another")
	case settings.limit() <= 1:
		return fmt.Errorf("SGLang's cache of %d tokens has no room for a prompt; lower its --num-reserved-decode-tokens", settings.KVCacheTokens)
	}
	traits.Transfer = &engine.Transfer{Transfer: protocol.Transfer{Kind: settings.transferKind()}, Role: settings.Mode, Prefill: s.prefill}
	if settings.decodes() {
		traits.ResumeGaps = append(slices.Clip(traits.ResumeGaps), protocol.ResumeGap{Streams: "Responses that name no temperature"})
		return settings.checkHoldsShow()
	}
	found, err := s.findBootstrap(ctx, settings)
	address, _ := json.Marshal(found) // it has only strings and numbers
	traits.Transfer.Address = string(address)
	return err
}

// bootstrap is where a decode server finds a prefill server. It is the Address of that one's Transfer.
type bootstrap struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	// Rank is the data-parallel rank that prefills. If it is nil, the two servers work that out.
	Rank *int `json:"rank,omitempty"`
	// Machine is set if Host is on loopback, and so leads there from no other.
	Machine string `json:"machine,omitempty"`
}

func (b bootstrap) hostPort() string { return net.JoinHostPort(b.Host, strconv.Itoa(b.Port)) }

// findBootstrap goes by --host, on which the bootstrap server listens too.
func (s *adapter) findBootstrap(ctx context.Context, settings serverSettings) (found bootstrap, err error) {
	found = bootstrap{Host: settings.Host, Port: settings.BootstrapPort}
	if rank, chosen := s.client.Rank(); chosen {
		found.Rank = &rank
	}
	if dialled := s.client.URL().Hostname(); !isLoopback(dialled) {
		found.Host = dialled
	} else if ip, _ := netip.ParseAddr(settings.Host); ip.IsUnspecified() {
		if found.Host, err = askOwnAddress(ctx, net.JoinHostPort(dialled, strconv.Itoa(found.Port))); err != nil {
			return found, fmt.Errorf("ask SGLang's bootstrap port for the address at which other engines reach it: %w", err)
		}
	}
	if isLoopback(found.Host) {
		found.Machine, err = os.Hostname()
	}
	return found, err
}

// askOwnAddress returns the address that a bootstrap server gives decode servers for its first rank.
func askOwnAddress(ctx context.Context, server string) (string, error) {
	client, err := engine.NewClient("http://"+server, "")
	if err != nil {
		return "", err
	}
	defer client.Close()
	reply, err := client.Fetch(ctx, "/route?prefill_dp_rank=0&prefill_cp_rank=0&target_tp_rank=0&target_pp_rank=0", nil)
	if err != nil {
		return "", err
	}
	host := jsonedit.Value(reply).Get("rank_ip").Text()
	if host == "" {
		return "", fmt.Errorf("it answered %.100q", reply)
	}
	return host, nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// readBootstrap refuses an address that would lead this engine to some other server, or to none.
func readBootstrap(address string) (found bootstrap, err error) {
	if err := json.Unmarshal([]byte(address), &found); err != nil || found.Host == "" {
		return found, fmt.Errorf("%w: its engine is no SGLang prefill server", engine.ErrUnpaired)
	}
	if here, _ := os.Hostname(); found.Machine != "" && found.Machine != here {
		return found, fmt.Errorf("%w: its engine listens on loopback on another machine; start that with a --host which this one can reach", engine.ErrUnpaired)
	}
	return found, nil
}
