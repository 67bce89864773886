//go:build long

package integration

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/gateway"
	"pcsm/integration/workload"
)

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	promtool, err := exec.LookPath("promtool")
	require.NoError(t, err, "install Prometheus from its release archive or Debian's package; conda-forge's has no promtool")
	toolOutput(t, deployPath("prometheus"), promtool, "check", "config", "prometheus.yml")
	toolOutput(t, deployPath("prometheus"), promtool, "test", "rules", "alerts_test.yml")
	for _, alert := range deploySettings(t, "prometheus/alerts.yml", "      - alert: ") {
		assert.Contains(t, deployFile(t, "prometheus/alerts_test.yml"), "alertname: "+alert)
	}
}

// startPrometheus runs the shipped configuration, scraping oftener, and returns its query function.
func startPrometheus(t *testing.T, gatewayURL string) (query func(expression string, at time.Time) model.Vector) {
	dir, port := t.TempDir(), reservedPort(t)
	writeInto(t, dir, "alerts.yml", deployFile(t, "prometheus/alerts.yml"))
	shipped := deployFile(t, "prometheus/prometheus.yml")
	require.Contains(t, shipped, "localhost:9091")
	config := strings.NewReplacer("localhost:9091", strings.TrimPrefix(gatewayURL, "http://"), "scrape_interval: 10s", "scrape_interval: 1s").Replace(shipped)
	startDaemon(t, port, pathOrConda(t, "prometheus", "prometheus", "2"), "--config.file", writeInto(t, dir, "prometheus.yml", config),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", port.Address())

	return func(expression string, at time.Time) model.Vector {
		response, err := http.PostForm("http://"+port.Address()+"/api/v1/query", url.Values{"query": {expression}, "time": {at.Format(time.RFC3339Nano)}})
		require.NoError(t, err)
		defer response.Body.Close()
		if response.StatusCode == http.StatusServiceUnavailable {
			return nil // It is still starting.
		}
		var answer struct {
			Error string
			Data  struct{ Result model.Vector }
		}
		require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
		require.Empty(t, answer.Error, expression)
		return answer.Data.Result
	}
}

// dashboardQueries returns each panel's queries, by its title.
func dashboardQueries(t *testing.T, group string) map[string][]string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(deployFile(t, "grafana/dashboard.json")), &dashboard))
	queries := map[string][]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries[panel.Title] = append(queries[panel.Title], strings.ReplaceAll(target.Expr, "$group", group))
		}
	}
	return queries
}

func TestDashboardShowsRealRuns(t *testing.T) {
	p := newPair(t)
	query := startPrometheus(t, p.pushMetrics().URL())
	panels := dashboardQueries(t, "orders")
	p.pcsm.Env = append(p.pcsm.Env, "PCSM_GROUP_NAME=orders")
	reads := func(panel string, holds func(*model.Sample) bool) {
		p.await(panel+" is right", func() bool {
			samples := query(panels[panel][0], time.Now())
			return len(samples) == 1 && holds(samples[0])
		})
	}

	stopWriting := p.keepWriting(p.load(workload.Workload{}))
	p.catchUp()
	doomed := p.start("once", "--run-for", "5m", "--instance-id", "doomed")
	reads("ACTIVE now", func(s *model.Sample) bool { return s.Metric["instance_id"] == "doomed" })
	reads("Throughput", func(s *model.Sample) bool { return s.Value > 0 })
	reads("Clone", func(s *model.Sample) bool { return s.Value == 1 })
	reads("State", func(s *model.Sample) bool { return s.Metric["state"] == "running" })
	for title, expressions := range panels {
		for _, expression := range expressions {
			assert.NotEmpty(t, query(expression, time.Now()), "%s: %s", title, expression)
		}
	}
	stopWriting()

	// Nothing pushes after the kill, so the samples of a minute later are those that Prometheus has now.
	doomed.Kill()
	later := time.Now().Add(time.Minute)
	require.Len(t, query(gateway.Prefix+"ha_active == 1", later), 1, "the gauge is frozen")
	assert.Empty(t, query(panels["ACTIVE now"][0], later))
	assert.Empty(t, query(panels["Who is ACTIVE"][0], later))
	assert.GreaterOrEqual(t, float64(query(panels["Lag"][0], later)[0].Value), 59.0)

	p.catchUp()
	reads("Failovers", func(s *model.Sample) bool { return s.Value == 1 })
	for _, name := range metricName.FindAllString(deployFile(t, "prometheus/alerts.yml"), -1) {
		if name != gateway.Prefix+"shares" { // Only a partitioned replication has it.
			assert.NotEmpty(t, query(name+`{job="pcsm",group="orders"}`, time.Now()), "an alert uses %s", name)
		}
	}
}

var metricName = regexp.MustCompile(gateway.Prefix + `\w+`)

func TestRunsWithTimeToSpareFindADifferenceAndRaiseTheAlerts(t *testing.T) {
	p := newPair(t)
	query := startPrometheus(t, p.pushMetrics().URL())
	hasAlert := func(name string) bool {
		return slices.ContainsFunc(query("ALERTS", time.Now()), func(s *model.Sample) bool { return s.Metric["alertname"] == model.LabelValue(name) })
	}
	stop := p.keepWriting(p.load(workload.Workload{}))
	p.source.insertNumbered("db.c", 0, 100, 10)
	p.catchUp("--verify-every=3s")
	p.await("the verify is overdue", func() bool { return hasAlert("PcsmVerifyOverdue") })
	p.target.play("db", deleteID("7"))

	p.await("a pass has ended", func() bool { p.shortRun(); return !p.status().PeriodicVerify.LastCompletedAt.IsZero() })

	status := p.status()
	assert.True(t, status.Differs && !status.Level && status.Verification.Periodic, "%+v", status)
	p.await("the difference is alerted on", func() bool { return hasAlert("PcsmTargetDiffers") })
	p.target.insertNumbered("db.c", 7, 1, 10)
	p.await("a later pass clears it", func() bool { p.shortRun(); return !p.status().Differs })
	p.run("amend", "--delay=30d")
	p.catchUp()
	p.await("the alerts follow", func() bool {
		return !hasAlert("PcsmTargetDiffers") && !hasAlert("PcsmVerifyOverdue") && hasAlert("PcsmDelayNearOplogWindow")
	})
	stop()
	p.run("finalize")
	p.requireFinalCopy()
}
