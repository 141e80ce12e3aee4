package peerflags

import "strings"

// table has every flag of vllm-router 0.1.17 and sglang-router 0.3.2, and the other
// spellings that their READMEs use.
var table = []struct {
	translate translator
	// flags are separated by spaces. NAME= takes one value and NAME... any number.
	flags string
}{
	// These take effect.
	{same, "host= port= max-payload-size= queue-size= otlp-traces-endpoint= worker-urls... request-id-headers..."},
	{filled(same), "api-key..."},
	{same, "lora-modules..."}, // vLLM's own
	{renamed("admin-host"), "prometheus-host="},
	{renamed("admin-port"), "prometheus-port="},
	{renamed("allowed-origins"), "cors-allowed-origins..."},
	{renamed("ssl-certfile"), "tls-cert-path="},
	{renamed("ssl-keyfile"), "tls-key-path="},
	{inSeconds("queue-timeout"), "queue-timeout-secs="},
	{inSeconds("drain-timeout"), "shutdown-grace-period-secs="},
	{policy, "policy= prefill-policy= decode-policy="},
	{switched("pd-disaggregation"), "pd-disaggregation vllm-pd-disaggregation"},
	{prefill, "prefill..."},
	{same, "decode="},
	{logLevel, "log-level="},
	{concurrency, "max-concurrent-requests="},
	{attempts, "retry-max-retries= disable-retries"},
	{durationBuckets, "prometheus-duration-buckets..."},
	{filled(adminKeys), "control-plane-api-keys..."},
	{tracing, "enable-trace"},

	// These are accepted, with a notice.
	{needless("each worker's speed is measured, and a cached prefix is weighed against load in seconds"),
		"cache-threshold= balance-abs-threshold= balance-rel-threshold= router-temperature= bucket-adjust-interval-secs= " +
			"kv-penalty-host= kv-penalty-external= kv-penalty-disk="},
	{needless("the prefix index follows the size of each engine's cache"), "max-tree-size= eviction-interval-secs= eviction-interval="},
	{needless("workers keep the prefix index from the requests that they relay"),
		"kv-event-source= kv-event-replay-source= kv-event-block-size= kv-event-model= pd-kv-events="},
	{needless("a session is named by X-Session-ID, and needs no upkeep"), "kv-aware-session-affinity-ttl-secs= max-idle-secs= assignment-mode="},
	{needless("each data-parallel rank is found and becomes a worker"), "intra-node-data-parallel-size= dp-aware"},
	{needless("a fleet always serves all the models of its workers"), "enable-igw"},
	{needless("the router listens at once, and an engine gets requests from the moment it answers"),
		"worker-startup-timeout-secs= worker-startup-check-interval="},
	{needless("a request has no time limit while its engine makes progress; see --stall-timeout"), "request-timeout-secs="},
	{needless("a retry goes to another worker at once"),
		"retry-initial-backoff-ms= retry-max-backoff-ms= retry-backoff-multiplier= retry-jitter-factor="},
	{needless("a worker whose calls fail is rested until one succeeds"),
		"cb-failure-threshold= cb-success-threshold= cb-timeout-duration-secs= cb-window-duration-secs= disable-circuit-breaker"},
	{needless("each engine is probed every second, in the way that suits its kind"),
		"health-failure-threshold= health-success-threshold= health-check-timeout-secs= health-check-interval-secs= " +
			"health-check-endpoint= disable-health-check"},
	{needless("the engines tokenize, apply templates and parse their output, with their own flags"),
		"model-path= tokenizer-path= chat-template= reasoning-parser= tool-call-parser= tokenizer-cache-enable-l0 " +
			"tokenizer-cache-l0-max-entries= tokenizer-cache-enable-l1 tokenizer-cache-l1-max-memory="},
	{either(needless("each engine's kind is detected"), "sglang vllm",
		lacking("a fleet is made of engines, not of hosted APIs; an OpenAI-compatible server needs only --worker-urls and --max-model-len")), "backend="},
	{needless("there is one router, for debugging too; --policy random chooses as that one does"), "mini-lb"},
	{either(needless("each engine's connector is detected"), "nixl",
		lacking("vLLM's caches move only by NIXL; start the engines with NixlConnector, and leave this flag out")), "kv-connector="},
	{either(needless("a stored response stays with its engine, and is found there"), "memory none", noDatabase), "history-backend="},

	// These are refused.
	{lacking("the router does not watch Kubernetes; start each engine's pod with `flotilla worker --join ROUTER --role prefill --`, or --role decode, and it is found"),
		"prefill-selector... decode-selector..."},
	{lacking("engines do not register themselves; start each with `flotilla worker --join ROUTER --role prefill --`, or --role decode, which gives it NixlConnector"),
		"vllm-discovery-address="},
	{lacking("the router does not watch Kubernetes; start each engine's pod with `flotilla worker --join ROUTER --`, and it is found"),
		"service-discovery selector... service-discovery-port= service-discovery-namespace="},
	{lacking("program scheduling is not supported"), "enable-program-scheduling program-scheduling-config-json="},
	{lacking("WASM middleware is not supported"), "wasm-middleware= wasm-middleware-sha256= wasm-middleware-route="},
	{lacking("the router calls no MCP servers"), "mcp-config-path="},
	{lacking("there is no limit on the rate of requests; --max-concurrent-requests limits their number"), "rate-limit-tokens-per-second="},
	{lacking("there are no log files; redirect standard error"), "log-dir="},
	{lacking("there is no audit log"), "control-plane-audit-enabled"},
	{lacking("keys are not checked by another service; use --api-key, --api-key-file and --admin-key"),
		"jwt-issuer= jwt-audience= jwt-jwks-uri= jwt-role-mapping... api-key-validation-urls..."},
	{lacking("no client certificate is shown to engines; `flotilla worker` beside each one encrypts the way to it"), "client-cert-path= client-key-path="},
	{lacking("engines' certificates are checked against the system's authorities; on Linux, SSL_CERT_FILE names others"), "ca-cert-paths... ca-cert-path="},
	{noDatabase,
		"oracle-wallet-path= oracle-tns-alias= oracle-connect-descriptor= oracle-dsn= oracle-username= oracle-user= oracle-password= " +
			"oracle-pool-min= oracle-pool-max= oracle-pool-timeout-secs= postgres-db-url= postgres-pool-max= " +
			"redis-url= redis-pool-max= redis-retention-days="},
}

var noDatabase = lacking("the router keeps no history in a database")

// rules is the table by the name of each flag.
var rules = func() map[string]rule {
	byName := map[string]rule{}
	for _, row := range table {
		for spec := range strings.FieldsSeq(row.flags) {
			name := strings.TrimRight(spec, "=.")
			byName[name] = rule{arity: map[string]arity{"": none, "=": one, "...": many}[spec[len(name):]], translate: row.translate}
		}
	}
	return byName
}()
