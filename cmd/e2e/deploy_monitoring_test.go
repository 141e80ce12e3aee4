//go:build deploy && netns && linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"flotilla/worker/sim"
)

const (
	prometheusRunner = deployDir + "/test-engines/prometheus.sh"
	alertRules       = deployDir + "/prometheus/alerts.yaml"
	alertTests       = deployDir + "/prometheus/alerts_test.yaml"
	dashboardFile    = deployDir + "/grafana/dashboards/flotilla.json"
)

// prometheusProgram is the file that prometheusRunner runs.
func prometheusProgram(t *testing.T) string {
	const find = `source "$0/test-engines/common.sh" && PATH=$ENGINES_DIR/prometheus/usr/bin:$PATH command -v prometheus`
	return strings.TrimSpace(outputOf(t, "bash", "-c", find, deployDir))
}

func yamlAsJSON(t *testing.T, path string) gjson.Result {
	t.Helper()
	var document any
	succeed(t, yaml.Unmarshal([]byte(textOf(t, path)), &document))
	text, err := json.Marshal(document)
	succeed(t, err)
	return gjson.ParseBytes(text)
}

// jobScraper is a real Prometheus with one job.
type jobScraper struct {
	t   *testing.T
	url string
}

func startScraper(t *testing.T, job, target string) jobScraper {
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	config := writeFile(t, dir+"/config.yaml", fmt.Sprintf("scrape_configs: [{job_name: %q, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
		job, strings.TrimPrefix(target, "http://")))
	server := startProgram(t, prometheusRunner, "prometheus", "--config.file", config, "--storage.tsdb.path", dir+"/data", "--web.listen-address", address)
	server.awaitReply("http://"+address+"/-/ready", statusIs(200))
	return jobScraper{t, "http://" + address}
}

// query returns the values that are numbers, and an error if there is none.
func (p jobScraper) query(expression string) (values []float64, err error) {
	got := get(p.t, p.url+"/api/v1/query?query="+url.QueryEscape(expression)).ok(p.t)
	for _, text := range stringsOf(got.get("data.result.#.value.1")) {
		if value, _ := strconv.ParseFloat(text, 64); !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("no data for %s", expression)
	}
	return values, nil
}

func TestDeployAlertsFireAsTheirTestsSay(t *testing.T) {
	t.Log(outputOf(t, prometheusRunner, "promtool", "test", "rules", alertTests))
	fired := stringsOf(yamlAsJSON(t, alertTests).Get("tests.#.alert_rule_test.#(exp_alerts)#.alertname|@flatten"))
	for _, alert := range stringsOf(yamlAsJSON(t, alertRules).Get("groups.#.rules.#.alert|@flatten")) {
		expect(t, alert+" fires in a test", slices.Contains(fired, alert), true)
	}
}

// alertSelectors returns each metric that an alert names, with its labels.
func alertSelectors(t *testing.T) []string {
	expressions := stringsOf(yamlAsJSON(t, alertRules).Get("groups.#.rules.#.expr|@flatten"))
	var selectors []string
	for _, expression := range expressions {
		found := regexp.MustCompile(`\b(up\b|flotilla_\w+|vllm:\w+)(\{[^}]*\})?`).FindAllString(expression, -1)
		if len(found) == 0 {
			t.Errorf("found no metric in %s", expression)
		}
		selectors = append(selectors, found...)
	}
	slices.Sort(selectors)
	return slices.Compact(selectors)
}

// dashboardQueries returns those of the panels and the variables, as Grafana would send them.
func dashboardQueries(t *testing.T) (queries []string) {
	dashboard := gjson.Parse(textOf(t, dashboardFile))
	for _, variable := range stringsOf(dashboard.Get(`templating.list.#(type=="query")#.query`)) {
		queries = append(queries, regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).ReplaceAllString(variable, `count($1) by ($2) unless on ($2) vector(1)`))
	}
	for _, panel := range dashboard.Get(`panels.#(type!="row")#`).Array() {
		expect(t, panel.Get("title").Str+" has a query", panel.Get("targets.0.expr").Exists(), true)
		for _, target := range panel.Get("targets").Array() {
			query := target.Get("expr").Str
			// A series without a label that its legend names does not count.
			for _, label := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(target.Get("legendFormat").Str, -1) {
				query = fmt.Sprintf("(%s) unless on (%s) vector(1)", query, label[1])
			}
			queries = append(queries, query)
		}
	}
	for i, query := range queries {
		queries[i] = strings.NewReplacer("$job", "flotilla", "$model", ".*", "$__rate_interval", "1m").Replace(query)
	}
	return queries
}

func TestDeployDashboardAndAlertsHaveData(t *testing.T) {
	r := startRouter(t, "--queue-size", "1", "--no-worker-timeout", "500ms", splitAll)
	prometheus := startScraper(t, "flotilla", r.admin)
	await(t, func() error {
		var requests sync.WaitGroup
		for range 2 {
			requests.Go(func() { r.post(chatPath, chat("nobody is there")) })
		}
		requests.Wait()
		seen := r.scrape()
		return differs("both kinds of refusal", seen.sum("flotilla_refusals_total", "no_worker")*seen.sum("flotilla_refusals_total", "queue_full") > 0, true)
	})

	config := withConnector(sim.Config{NumSpeculativeTokens: 3})
	engines := []*engine{r.addEngine("a", config, "--role", "any"), r.addEngine("b", config, "--role", "any")}
	for _, e := range engines {
		e.override(completionPath, answer(500, "application/json", `{"error":{"message":"broken"}}`))
	}
	expect(t, "the status from broken engines", r.post(completionPath, completion("hi")).status, 500)

	selectors, queries := alertSelectors(t), dashboardQueries(t)
	// A rate needs traffic between two scrapes.
	await(t, func() error {
		for _, e := range engines {
			e.inject(`{"cut_after_tokens":5,"count":1}`)
		}
		r.post(chatPath, chat(words(100), withUsage, `"max_tokens":20,"ignore_eos":true`)).ok(t)
		_, idle := prometheus.query("increase(flotilla_resumed_streams_total[1m]) > 0")
		if idle != nil {
			return idle
		}
		var missing error
		for _, query := range slices.Concat(selectors, queries) {
			_, err := prometheus.query(query)
			missing = errors.Join(missing, err)
		}
		return missing
	})
	t.Logf("%d selectors of alerts and %d queries of the dashboard have data", len(selectors), len(queries))
}
