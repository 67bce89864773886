package integration

import (
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/gateway"
	"pcsm/integration/invoke"
)

// pushed is the Pushgateway to which a pair's pcsm pushes.
type pushed struct {
	*gateway.Gateway
	t *testing.T
}

// pushMetrics starts a Pushgateway, and aims every later invocation at it.
func (p *pair) pushMetrics() pushed {
	p.t.Helper()
	started, err := gateway.Start(p.t.Context())
	require.NoError(p.t, err)
	p.t.Cleanup(started.Close)
	p.pcsm.Env = append(p.pcsm.Env, "PCSM_PUSHGATEWAY="+started.URL())
	return pushed{started, p.t}
}

func (g pushed) scrape() map[string]model.Vector {
	g.t.Helper()
	metrics, err := g.Scrape(g.t.Context())
	require.NoError(g.t, err)
	return metrics
}

// value requires that a metric has one series, so also that runs do not each leave their own.
func (g pushed) value(name string) float64 {
	g.t.Helper()
	series := g.scrape()[name]
	require.Len(g.t, series, 1, name)
	return float64(series[0].Value)
}

// by returns a metric's values by one of its labels.
func (g pushed) by(name string, label model.LabelName) map[string]float64 {
	g.t.Helper()
	values := map[string]float64{}
	for _, sample := range g.scrape()[name] {
		values[string(sample.Metric[label])] = float64(sample.Value)
	}
	return values
}

func TestTotalsKeepRisingAcrossInvocationsInOneGroup(t *testing.T) {
	p := newPair(t)
	metrics := p.pushMetrics()
	p.source.insert("db.c", `{"_id": 1}`, `{"_id": 2}`)
	p.catchUp()
	transitions := metrics.value("ha_role_transitions_total")

	for range 2 {
		p.source.insert("db.c", `{}`, `{}`, `{}`)
		p.catchUp()
	}

	status := p.status()
	for name, want := range map[string]int64{
		"ha_term": 3, "ha_failovers_total": 0, "events_applied_total": 6, "copy_insert_document_total": 2,
		"events_read_total":            status.EventsRead,
		"copy_insert_size_bytes_total": status.InitialSync.ClonedSizeBytes,
		"estimated_total_size_bytes":   status.InitialSync.EstimatedCloneSizeBytes,
		"checkpoint_timestamp_seconds": int64(status.LastReplicatedOpTime.TS.T),
	} {
		assert.EqualValues(t, want, metrics.value(name), name)
	}
	assert.Greater(t, metrics.value("ha_role_transitions_total"), transitions)
	assert.GreaterOrEqual(t, metrics.value("lag_time_seconds"), 0.0)
	for _, name := range []string{"last_success", "oplog_oldest", "host_last_seen"} {
		assert.Positive(t, metrics.value(name+"_timestamp_seconds"), name)
	}
	assert.EqualValues(t, 1, metrics.by("state", "state")["running"])
	assert.Equal(t, map[string]float64{p.target.Name: 3}, metrics.by("ha_term", "group"))
}

func TestAStandbyPushesTheHoldersTruthAndOnlyATakeoverCountsAsFailover(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	holder := p.startHolder("holder")
	metrics := p.pushMetrics()
	p.pcsm.Env = append(p.pcsm.Env, "PCSM_GROUP_NAME=orders")

	p.shortRun("--instance-id=standby")

	active := metrics.by("ha_active", "instance_id")
	assert.EqualValues(t, 1, active["holder"])
	assert.Zero(t, active["standby"])
	assert.Equal(t, map[string]float64{"orders": 1}, metrics.by("ha_term", "group"))
	assert.InDelta(t, p.status().Lease.ExpiresAt.Unix(), metrics.value("lease_expiry_timestamp_seconds"), 1)

	holder.Kill()
	p.catchUp("--instance-id=holder")
	p.catchUp()

	assert.EqualValues(t, 1, metrics.value("ha_failovers_total"))
	for instance, value := range metrics.by("ha_active", "instance_id") {
		assert.Zero(t, value, "%s shows as active after the last release", instance)
	}
}

func TestAFailedRunIsPushedAndLeavesTheLastSuccess(t *testing.T) {
	p := newPair(t)
	metrics := p.pushMetrics()
	p.pcsm.Env = append(p.pcsm.Env, "PCSM_GROUP_NAME=orders")
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	success := metrics.value("last_success_timestamp_seconds")

	for _, broken := range []*pair{p.withURIs(p.pcsm.Source, unreachableURI(t)), p.withURIs(unreachableURI(t), p.pcsm.Target)} {
		broken.exits(invoke.ExitFailed, "once", "--lease-ttl=2s")

		assert.EqualValues(t, 1, metrics.value("last_run_failed"))
		assert.Equal(t, success, metrics.value("last_success_timestamp_seconds"))
	}

	p.catchUp()
	assert.Zero(t, metrics.value("last_run_failed"))
	assert.Greater(t, metrics.value("last_success_timestamp_seconds"), success)
}

func TestADeadGatewayIsOnlyAWarning(t *testing.T) {
	p := newPair(t)
	p.pushMetrics().Kill()
	p.source.insert("db.c", `{"_id": 1}`)

	result := p.catchUp()

	assert.Contains(t, strings.ToLower(result.Stderr), "pushgateway")
	assert.Empty(t, p.status().Lease.Holder)
	p.requireCopy()
}
