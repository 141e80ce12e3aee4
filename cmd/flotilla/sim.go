package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"flotilla/worker/sim"
)

type simCmd struct {
	Host             string   `default:"127.0.0.1" help:"Address to listen on."`
	Port             int      `default:"8000" help:"Port to listen on; 0 picks a free one."`
	Model            string   `default:"flotilla-sim" help:"Name of the model."`
	ServedModelName  []string `placeholder:"NAME" help:"Names that requests use instead of --model; replies carry the first."`
	MaxModelLen      int      `default:"4096" help:"Most tokens of prompt plus output."`
	DefaultMaxTokens int      `placeholder:"N" help:"Output limit of a chat that sets none, as from a model's generation_config."`
	Frontend         string   `default:"python" enum:"python,rust" help:"The vLLM frontend to imitate: python or rust."`
	DisablePlugin    bool     `help:"Ignore output that is carried over from another engine, like a vLLM without Flotilla's plugin."`
	APIKey           string   `name:"api-key" guard:"" placeholder:"KEY" help:"Key required under /v1."`

	Weights      string `group:"Model" placeholder:"TEXT" help:"Any text. Simulators for which it differs give different answers."`
	SystemPrompt string `group:"Model" placeholder:"TEXT" help:"Changes the chat template, which puts this before a chat that has no system message."`
	Uncased      bool   `group:"Model" help:"Changes the tokenizer, which reads capitals as small letters."`

	DataParallelSize     int `group:"Scheduler" default:"1" help:"Ranks, each with its own scheduler and cache."`
	MaxNumSeqs           int `group:"Scheduler" default:"256" help:"Sequences that a rank runs at once."`
	MaxNumBatchedTokens  int `group:"Scheduler" default:"2048" help:"Tokens computed in one step."`
	KVCacheTokens        int `group:"Scheduler" name:"kv-cache-tokens" placeholder:"N" help:"Size of a rank's KV cache; by default 262144, or --max-model-len if that is more."`
	NumSpeculativeTokens int `group:"Scheduler" placeholder:"N" help:"Draft tokens verified in each step; 0 is no speculation."`

	EnableLoRA   bool          `group:"Adapters" name:"enable-lora" help:"Serve /v1/load_lora_adapter and /v1/unload_lora_adapter."`
	MaxLoRAs     int           `group:"Adapters" name:"max-loras" default:"1" help:"Adapters that a rank runs at once."`
	LoRASwapTime time.Duration `group:"Adapters" name:"lora-swap-time" default:"100ms" help:"Cost of bringing an adapter into a slot."`

	KVTransferConfig    string        `group:"Transfers" name:"kv-transfer-config" placeholder:"JSON" help:"vLLM's option, with NixlConnector. Lets the simulator hand prompts to others, and take theirs."`
	SideChannelHost     string        `group:"Transfers" env:"VLLM_NIXL_SIDE_CHANNEL_HOST" default:"127.0.0.1" help:"Address at which other simulators read prompts."`
	SideChannelPort     int           `group:"Transfers" env:"VLLM_NIXL_SIDE_CHANNEL_PORT" placeholder:"PORT" help:"Its port, to which each rank adds its number; by default a free one."`
	KVTransferBandwidth float64       `group:"Transfers" name:"kv-transfer-bandwidth" default:"50e9" help:"Bytes a second that a rank sends, and that it receives."`
	KVTransferLatency   time.Duration `group:"Transfers" name:"kv-transfer-latency" default:"1ms" help:"Fixed cost of a transfer."`
	KVTokenBytes        float64       `group:"Transfers" name:"kv-token-bytes" default:"131072" help:"Size of a token in the KV cache."`

	DisableLogStats             bool   `group:"Statistics" help:"Give no per-request metrics and no vllm: series."`
	EnablePerRequestMetrics     bool   `group:"Statistics" default:"true" negatable:"" help:"Put timings in each reply."`
	PerRequestSpecDecodeMetrics string `group:"Statistics" default:"detailed" enum:"none,summary,detailed" help:"Speculation figures in each reply: none, summary or detailed."`

	StepTime         time.Duration `group:"Speed" default:"10ms" help:"Fixed cost of a step."`
	PrefillRate      float64       `group:"Speed" default:"20000" help:"Tokens computed per second, on top of the step time."`
	ContextTokenTime time.Duration `group:"Speed" default:"40ns" help:"Cost of a step for each token that it attends to."`
	Speed            float64       `group:"Speed" default:"1" help:"Divides all costs."`
	Instant          bool          `group:"Speed" help:"Make steps cost nothing."`
}

func (c *simCmd) Help() string {
	return `The simulator has vLLM's API, batching and prefix cache, but no model and no need for a GPU. Its text, reasoning and tool calls are made up, and the same on every run at temperature 0.

Example:

    flotilla sim --port 8001 --max-model-len 2048 --num-speculative-tokens 3
    curl 127.0.0.1:8001/v1/completions -d '{"prompt": "Hello"}'`
}

// Run serves until ctx ends, and then drops running requests, as vLLM does.
func (c *simCmd) Run(ctx context.Context, log *slog.Logger) error {
	settings := c.config()
	if c.KVTransferConfig != "" {
		transfer, err := sim.ParseKVTransfer(c.KVTransferConfig)
		if err != nil {
			return fmt.Errorf("--kv-transfer-config: %w", err)
		}
		transfer.Host, transfer.Port = c.SideChannelHost, c.SideChannelPort
		transfer.Bandwidth, transfer.Latency, transfer.TokenBytes = c.KVTransferBandwidth, c.KVTransferLatency, c.KVTokenBytes
		settings.KVTransfer = transfer
	}
	engine, err := sim.New(settings)
	if err != nil {
		return err
	}
	defer engine.Close()

	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(c.Host, strconv.Itoa(c.Port)))
	if err != nil {
		return fmt.Errorf("simulator: %w", err)
	}
	server := &http.Server{
		Handler:           engine,
		ReadHeaderTimeout: time.Minute,
		IdleTimeout:       5 * time.Second, // vLLM's, which its clients must cope with
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()

	log.Info("listening", "addr", listener.Addr().String(), "simulated", true,
		"model", c.Model, "max_model_len", c.MaxModelLen, "frontend", c.Frontend)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("simulator: %w", err)
	}
	return nil
}

func (c *simCmd) config() sim.Config {
	return sim.Config{
		Model:                c.Model,
		ServedModelNames:     c.ServedModelName,
		Frontend:             c.Frontend,
		DisablePlugin:        c.DisablePlugin,
		APIKey:               c.APIKey,
		Weights:              c.Weights,
		SystemPrompt:         c.SystemPrompt,
		Uncased:              c.Uncased,
		MaxModelLen:          c.MaxModelLen,
		DefaultMaxTokens:     c.DefaultMaxTokens,
		DataParallelSize:     c.DataParallelSize,
		MaxNumSeqs:           c.MaxNumSeqs,
		MaxNumBatchedTokens:  c.MaxNumBatchedTokens,
		KVCacheTokens:        c.KVCacheTokens,
		NumSpeculativeTokens: c.NumSpeculativeTokens,
		EnableLoRA:           c.EnableLoRA,
		MaxLoRAs:             c.MaxLoRAs,
		LoRASwapTime:         c.LoRASwapTime,
		DisableLogStats:      c.DisableLogStats,
		DisableTimingMetrics: !c.EnablePerRequestMetrics,
		SpecMetrics:          c.PerRequestSpecDecodeMetrics,
		StepTime:             c.StepTime,
		PrefillRate:          c.PrefillRate,
		ContextTokenTime:     c.ContextTokenTime,
		Speed:                c.Speed,
		Instant:              c.Instant,
	}
}
