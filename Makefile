DEPS := deploy/dependencies.sh
# Tests behind these tags need real engines. They are linted all the same.
ENGINE_TAGS := vllm,llamacpp,sglang
# So are these, which need root or minutes.
FLEET_TAGS := netns,times
CHAOS_SEED ?= 1
CHAOS_DURATION ?= 10m
ENGINE ?= sim
DEMO_FLAGS ?=
TRACE ?=
BENCH_FLAGS ?=
LLAMACPP := deploy/test-engines/llamacpp.sh

# libzmq is reached through cgo, which Go turns off when it finds no C compiler.
export CGO_ENABLED := 1

.PHONY: help build test chaos test-netns recovery-times lint demo test-llamacpp test-vllm test-sglang bench-routing generate clean libzmq

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: libzmq ## Build bin/flotilla and bin/flotilla-bench
	go build -o bin/ ./cmd/flotilla ./cmd/flotilla-bench

# -count=1, because the test cache cannot see that an end-to-end test builds the binary.
# Those tests mostly wait, so more of them run at once than a small machine has cores.
test: libzmq ## Run the tests under the race detector
	go test -race -count=1 -parallel 4 -timeout 15m ./...

chaos: libzmq ## Run a storm of faults under load; CHAOS_SEED=1 CHAOS_DURATION=10m
	go test -count=1 -timeout 0 -v -run '^TestAStorm' ./cmd/e2e -chaos.seed $(CHAOS_SEED) -chaos.duration $(CHAOS_DURATION)

test-netns: libzmq ## Partition a fleet that is spread over network namespaces (Linux, as root)
	@$(DEPS) ip
	go test -tags netns -count=1 -timeout 10m -v -run AcrossNamespaces ./cmd/e2e

recovery-times: libzmq ## Measure how soon failed workers are out and a restarted router is back
	go test -tags times -count=1 -timeout 15m -v -run RecoveryTimes ./cmd/e2e

lint: libzmq ## Check all Go, shell and Python code
	deploy/lint.sh $(ENGINE_TAGS),$(FLEET_TAGS)

demo: build ## Serve a simulated fleet until Ctrl-C, or a real one with ENGINE=llamacpp
ifeq ($(ENGINE),sim)
	@exec bin/flotilla demo $(DEMO_FLAGS)
else ifeq ($(ENGINE),llamacpp)
	@$(LLAMACPP) setup
	@exec bin/flotilla demo $(DEMO_FLAGS) -- $(LLAMACPP) serve --alias smollm2 --temp 0.2
else
	$(error ENGINE must be sim or llamacpp)
endif

test-llamacpp: libzmq ## Set up real llama.cpp on the CPU and test against it
	$(LLAMACPP) setup
	go test -tags llamacpp -count=1 -timeout 20m -v -run LlamaCpp ./cmd/e2e

test-vllm: libzmq ## Set up real vLLM on the CPU and test against it (slow)
	deploy/test-engines/vllm.sh setup
	deploy/test-engines/prometheus.sh setup
	go test -tags vllm -count=1 -timeout 40m -v -run VLLM ./cmd/e2e

test-sglang: libzmq ## Set up real SGLang on the CPU and test against it (slow)
	deploy/test-engines/sglang.sh setup
	go test -tags sglang -count=1 -timeout 40m -v -run SGLang ./cmd/e2e

bench-routing: build ## Compare routers over simulated engines (30 minutes); TRACE=FILE adds a Mooncake trace
	peers=$$(deploy/bench/peers.sh) && exec bin/flotilla-bench routing --peers "$$peers" $(if $(TRACE),--trace "$(TRACE)") $(BENCH_FLAGS)

generate: ## Regenerate generated code
	go generate ./...

clean: ## Remove what was built
	rm -rf bin

libzmq:
	@$(DEPS) libzmq
