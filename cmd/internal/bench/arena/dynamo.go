package arena

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"flotilla/cmd/internal/bench/replay"
)

const (
	// Dynamo is that project's KV router. It reaches engines only by its own protocol, so it runs only on Mockers.
	Dynamo Router = "dynamo"

	mockerBlockTokens = 16
	// firstDynamoPort is below the ports that the kernel hands out, of which Dynamo takes many as it starts.
	firstDynamoPort = 20000
)

// Mockers puts Dynamo's mock engines in place of the simulator. They take their number and limits
// from the Fleet, and their timings from NVIDIA's measurements of an H200. They do not shrink with a workload.
type Mockers struct {
	// Speed multiplies the H200's. It is 0 if the engines are the simulator.
	Speed float64 `json:"speed" yaml:"speed"`
}

// Used reports whether the engines are Dynamo's.
func (m Mockers) Used() bool { return m.Speed > 0 }

// dynamoPorts counts the ports given out. The namespace is new, so all are free.
var dynamoPorts atomic.Int32

func nextDynamoPort() string { return strconv.Itoa(firstDynamoPort + int(dynamoPorts.Add(1))) }

// dynamoGroup is a frontend and the mockers that it serves, which find each other through a directory.
type dynamoGroup struct {
	stage           *Stage
	home, directory string
	url             string
	mockers         int
}

func (p Programs) startDynamoGroup(stage *Stage, routerMode string) (*dynamoGroup, error) {
	directory, err := os.MkdirTemp("", "flotilla-dynamo")
	if err != nil {
		return nil, err
	}
	stage.afterClose(func() { _ = os.RemoveAll(directory) })
	port := nextDynamoPort()
	g := &dynamoGroup{stage: stage, home: filepath.Join(p.PeersDir, string(Dynamo)), directory: directory, url: localURL(port)}
	return g, g.start(nil, "dynamo.frontend", "--http-host", loopback, "--http-port", port, "--router-mode", routerMode)
}

// start is the only way in which a process of Dynamo's begins.
func (g *dynamoGroup) start(env []string, module string, flags ...string) error {
	if err := checkIsolated(); err != nil {
		return err
	}
	env = append(env, "HF_HUB_OFFLINE=1", "DYN_LOG=warn", "DYN_DISCOVERY_BACKEND=file", "DYN_FILE_KV="+g.directory,
		"DYN_TCP_RPC_HOST="+loopback, "DYN_TCP_RESPONSE_STREAM_HOST="+loopback, "DYN_EVENT_PLANE_HOST="+loopback)
	_, err := g.stage.startWith(env, slices.Concat([]string{filepath.Join(g.home, "bin", "python"), "-m", module}, flags))
	return err
}

// addMocker starts the trial's engine of that number, and returns the URL of its metrics.
func (g *dynamoGroup) addMocker(t Trial, number int) (string, error) {
	speed := t.Mockers.Speed * t.Scenario.Scale.Speedup
	if number >= t.Fleet.Engines-t.Scenario.HalfSpeedEngines {
		speed /= 2
	}
	g.mockers++
	port := nextDynamoPort()
	return localURL(port) + "/metrics", g.start([]string{"DYN_SYSTEM_HOST=" + loopback, "DYN_SYSTEM_PORT=" + port}, "dynamo.mocker",
		"--model-path", filepath.Join(g.home, "model"), "--model-name", model,
		"--planner-profile-data", filepath.Join(g.home, "profile.npz"), "--speedup-ratio", fmt.Sprint(speed),
		"--block-size", strconv.Itoa(mockerBlockTokens), "--num-gpu-blocks-override", strconv.Itoa(t.Fleet.KVCacheTokens/mockerBlockTokens),
		"--max-model-len", strconv.Itoa(t.Fleet.MaxModelLen), "--max-num-seqs", strconv.Itoa(t.Fleet.MaxNumSeqs),
		"--max-num-batched-tokens", strconv.Itoa(t.Fleet.MaxNumBatchedTokens),
		// This matters only when cache moves between engines. Without it a mocker spends seconds on loading transformers.
		"--kv-bytes-per-token", "65536")
}

func (g *dynamoGroup) await(ctx context.Context) error {
	if err := awaitWorkers(ctx, g.url+"/health", g.mockers); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		_, err := replay.Server{URL: g.url}.FirstModel(ctx)
		return err
	})
}

// raiseDynamo starts Dynamo's KV router over the trial's mockers, and returns its URL.
func (p Programs) raiseDynamo(ctx context.Context, stage *Stage, t Trial) (string, error) {
	group, err := p.startDynamoGroup(stage, "kv")
	if err != nil {
		return "", err
	}
	for i := range t.Fleet.Engines {
		if _, err := group.addMocker(t, i); err != nil {
			return "", err
		}
	}
	return group.url, group.await(ctx)
}

// startMockers gives each of the trial's mockers a frontend and a shim, for a router that speaks HTTP to its engines.
func (p Programs) startMockers(ctx context.Context, stage *Stage, t Trial) (urls []string, err error) {
	groups := make([]*dynamoGroup, t.Fleet.Engines)
	for i := range groups {
		if groups[i], err = p.startDynamoGroup(stage, "round-robin"); err != nil {
			return nil, err
		}
		metricsURL, err := groups[i].addMocker(t, i)
		if err != nil {
			return nil, err
		}
		server := httptest.NewServer(newShim(t.Fleet, groups[i].url, metricsURL))
		stage.afterClose(server.Close)
		urls = append(urls, server.URL)
	}
	for _, group := range groups {
		if err := group.await(ctx); err != nil {
			return nil, err
		}
	}
	return urls, nil
}
