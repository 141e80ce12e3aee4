//go:build deploy && netns && linux

package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

const (
	chartDir   = deployDir + "/helm/flotilla"
	chartImage = "flotilla:test"
	// kubeVersion is the oldest that the chart takes, for commands that ask no cluster.
	kubeVersion = "--kube-version=1.27.0"
)

func TestDeployHelm(t *testing.T) {
	s := enterSite(t)
	if s == nil {
		return
	}
	k := s.startKubernetes()
	for name, check := range map[string]func(*kubernetes){
		"bad values are refused by name":         checkBadChartValues,
		"a fleet serves and drains":              checkChartFleet,
		"a request starts one from zero":         checkChartFromZero,
		"pools with roles split and scale apart": checkChartRoles,
	} {
		t.Run(name, func(t *testing.T) {
			s.t = t
			check(k)
		})
	}
}

func checkBadChartValues(k *kubernetes) {
	const scaled = "monitoring.serviceMonitor=true,monitoring.prometheusUrl=http://prometheus,workers.a.model=m,workers.a.autoscaling.enabled=true,"
	for values, says := range map[string]string{
		"image=":                    "image is required",
		"router.replica=3":          "'replica' not allowed",
		"workers.a.replicas=2":      "workers.a.model is required",
		"workers.a.engineArgs=-tp":  "engineArgs",
		"workers.Not-Short.model=m": "Not-Short",
		"workers.a.model=m,workers.a.autoscaling.enabled=true":               "needs monitoring.serviceMonitor",
		scaled + "workers.a.autoscaling.minReplicas=9":                       "over maxReplicas",
		scaled + "workers.a.autoscaling.minReplicas=0,workers.a.role=decode": "must be at least 1 with the role decode",
		"workers.a.model=m,workers.a.role=both":                              "role",
	} {
		_, err := tryProgram(k.t, k.client("helm", "template", chartDir, kubeVersion, "--set", "image="+chartImage, "--set", values)...)
		_, printed, _ := strings.Cut(fmt.Sprint(err), "\n")
		expectIn(k.t, printed, says)
	}
}

func checkChartFleet(k *kubernetes) {
	t := k.t
	values := []string{
		"--set-file", "monitoring.alerts=" + alertRules, "--set-file", "monitoring.dashboard=" + dashboardFile,
		"--values", writeFile(t, k.home+"/fleet.yaml", `
image: `+chartImage+`
router: {minModelLen: 2048, args: [--no-worker-timeout=1h], podLabels: {team: a}, config: "model-alias: {gpt-4o: Qwen/Qwen3-8B}"}
workers:
  qwen: {model: Qwen/Qwen3-8B, replicas: 2, gpus: 2, args: [--weights-version=2]}
  small: {model: Qwen/Qwen3-8B, engineArgs: [--max-model-len=1024], gpus: 0, replicas: 0}
  other: {model: org/other-1.5, cacheClaim: weights, maxUnavailable: 25%, autoscaling: {enabled: true}}
monitoring: {serviceMonitor: true, prometheusUrl: "http://prometheus:9090"}
`),
	}
	k.helm(append([]string{"lint", "--strict", chartDir, kubeVersion}, values...)...)
	install := append([]string{"upgrade", "--install", "flotilla", chartDir}, values...)
	k.helm(install...)
	secrets := k.objects().get("Secret", "flotilla").Get("data").Raw
	k.helm(install...)
	k.helm("uninstall", "flotilla")
	k.helm(install...)
	objects := k.objects()
	expect(t, "secrets outlive an upgrade and a reinstall", objects.get("Secret", "flotilla").Get("data").Raw == secrets, true)
	const size = `spec.[replicas,template.spec.containers.0.resources.limits.nvidia\.com/gpu]`
	expect(t, "replicas and GPUs", objects.get("Deployment", "flotilla-worker-qwen").Get(size).Raw, `[2,"2"]`)
	expect(t, "zeros over the defaults", objects.get("Deployment", "flotilla-worker-small").Get(size).Raw, `[0]`)
	expectIn(t, objects.get("PrometheusRule", "flotilla").Raw, "FlotillaNoWorkers")
	expect(t, "the dashboard is whole", objects.get("ConfigMap", "flotilla-dashboard").Get(`data.flotilla\.json`).Str == textOf(t, dashboardFile), true)

	routers := []*kubePod{k.startPod(objects, "flotilla-router"), k.startPod(objects, "flotilla-router")}
	for _, router := range routers {
		router.awaitProbe("liveness", 200)
		router.awaitProbe("readiness", 503)
	}
	worker, small := k.startPod(objects, "flotilla-worker-qwen"), k.startPod(objects, "flotilla-worker-small")
	for _, p := range append(routers, worker) {
		p.awaitProbe("readiness", 200)
		p.awaitProbe("liveness", 200)
	}
	expect(t, "what an engine can read", worker.box.run("ls", "/run/secrets/flotilla"), "cluster-secret\n")
	routers[1].awaitReply(routers[1].url("admin")+"/workers", func(got reply) error {
		return differs("the small worker", got.get(fmt.Sprintf("workers.#(name==%q).state", small.name)).Str, "excluded")
	}, bearer(objects.secret("flotilla", "admin-key"))...)

	service := objects.get("Service", "flotilla")
	expectIn(t, fmt.Sprint(objects.selecting("Service", "spec.selector", routers[0].labels)), service.Raw)
	expect(t, "Services of a worker", len(objects.selecting("Service", "spec.selector", worker.labels)), 0)
	api, key := routers[0].url(service.Get("spec.ports.0.targetPort").Str), strings.Fields(objects.secret("flotilla", "api-keys"))[1]
	expect(t, "the status without a key", post(t, api+chatPath, chat("hi")).status, 401)
	expect(t, "the model and its alias", get(t, api+"/v1/models", bearer(key)...).get("data.#.id").Raw, `["Qwen/Qwen3-8B","gpt-4o"]`)

	// Beside other models, a request for one that has no worker waits, and counts for its own pool.
	demandIs := k.monitor(objects, "flotilla", routers[0])
	await(t, func() error { return demandIs("flotilla-worker-other", 0) })
	waiting, giveUp := context.WithCancel(t.Context())
	go func() {
		_, _ = call(waiting, "POST", api+chatPath, chat("hi", `"model":"org/other-1.5"`), bearer(key)...)
	}()
	await(t, func() error { return demandIs("flotilla-worker-other", 1) })
	giveUp()

	expectStreamOutlives(t, api, key, func() {
		worker.signal(syscall.SIGTERM)
		routers[0].signal(syscall.SIGTERM)
	})
	expect(t, "the worker's exit code", worker.awaitExit(), 0)
	expect(t, "the router's exit code", routers[0].awaitExit(), 0)
}

func checkChartFromZero(k *kubernetes) {
	t := k.t
	k.kubectl("create", "secret", "generic", "mine", "--from-literal=cluster-secret="+rand.Text(), "--from-literal=admin-key="+rand.Text())
	k.helm("install", "zero", chartDir, "--values", writeFile(t, k.home+"/zero.yaml", `
image: `+chartImage+`
secret: {existing: mine}
router: {requireApiKey: false, drainDelaySeconds: 1}
workers:
  qwen: {model: Qwen/Qwen3-8B, engineArgs: [--step-time=100ms], autoscaling: {enabled: true, minReplicas: 0}}
monitoring: {serviceMonitor: true, prometheusUrl: "http://prometheus:9090"}
`))
	objects := k.objects()
	expect(t, "a Secret of the chart's", objects.all("Secret").Get(`#(metadata.name=="zero-flotilla")`).Exists(), false)
	router := k.startPod(objects, "zero-flotilla-router")
	router.awaitProbe("readiness", 200)
	expectIn(t, router.container.Get("args").Raw, "--no-worker-timeout=1800s")
	demandIs := k.monitor(objects, "zero-flotilla", router)
	pool := objects.get("ScaledObject", "zero-flotilla-worker-qwen").Get("spec.scaleTargetRef.name").Str
	await(t, func() error { return demandIs(pool, 0) })

	// This one waits, and then runs until the test ends.
	go func() {
		_, _ = call(t.Context(), "POST", router.url("api")+chatPath, chat("hi", `"model":"Qwen/Qwen3-8B","max_tokens":4000,"ignore_eos":true`))
	}()
	await(t, func() error { return demandIs(pool, 1) })
	k.startPod(objects, pool).awaitProbe("readiness", 200)
	// The other 1 is for requests that finish.
	await(t, func() error {
		post(t, router.url("api")+chatPath, chat("hi", `"max_tokens":1`)).ok(t)
		return demandIs(pool, 2)
	})
	router.box.run(stringsOf(router.container.Get("lifecycle.preStop.exec.command"))...)
}

// monitor scrapes a router as a ServiceMonitor says, and returns a way to ask what a pool's autoscaler would.
func (k *kubernetes) monitor(objects kubeObjects, name string, router *kubePod) (demandIs func(pool string, want float64) error) {
	service := objects.get("Service", name+"-routers")
	monitors := objects.selecting("ServiceMonitor", "spec.selector.matchLabels", service.Get("metadata.labels"))
	if len(monitors) != 1 {
		k.t.Fatalf("%d ServiceMonitors select the routers", len(monitors))
	}
	endpoint := monitors[0].Get("spec.endpoints.0")
	port := service.Get(fmt.Sprintf("spec.ports.#(name==%q).targetPort", endpoint.Get("port").Str)).Str
	prometheus := startScraper(k.t, endpoint.Get("relabelings.0.replacement").Str, router.url(port))
	return func(pool string, want float64) error {
		values, err := prometheus.query(objects.get("ScaledObject", pool).Get("spec.triggers.0.metadata.query").Str)
		return cmp.Or(err, differs("the demand on "+pool, fmt.Sprint(values), fmt.Sprint([]float64{want})))
	}
}
