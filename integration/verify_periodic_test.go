package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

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

func TestAPeriodicVerifyIsSpreadAndPutsOffNothing(t *testing.T) {
	p := newPair(t)
	const documents = 60_000
	p.source.insertNumbered("db.c", 0, documents, 1000)
	p.catchUp("--verify-every=5m")
	p.await("a pass has begun", func() bool { p.shortRun(); return p.status().Verification.Documents > 0 })

	p.shortRun()
	p.catchUp()

	status := p.status()
	assert.Less(t, status.Verification.Documents, int64(documents))
	assert.Equal(t, "Replicating Changes", status.Info)
	p.target.play("db", deleteID("0"))
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "differences", "a cutover should verify everything anew")
}

func TestVerifyAndRepairTakeNamespacesAndSayWhere(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.many", 0, 300, 10)
	p.source.insert("db.c", `{"_id": 1, "a": {"b": [1, 2]}, "z": 1}`)
	p.source.insert("db.fine", `{"_id": 1}`)
	p.catchUp()
	p.target.play("db", updateID("1", `{"$set": {"a.b.1": 3, "z": 2}}`), `{"delete": "many", "deletes": [{"q": {}, "limit": 0}]}`)

	found := p.sweep(invoke.ExitNeedsPerson, "verify", "db.c")
	require.Len(t, found.Differences, 1)
	assert.Equal(t, "a.b.1", found.Differences[0].Field)
	assert.EqualValues(t, 1, p.sweep(invoke.ExitDone, "verify", "db.fine").Documents)
	assert.True(t, p.status().Differs, "a verify of another collection clears nothing")
	p.exits(invoke.ExitUsage, "verify", "db.typo")
	found = p.sweep(invoke.ExitNeedsPerson, "verify", "--all")
	assert.Len(t, found.Differences, 301)
	assert.Equal(t, "[{db.c 0 1 0} {db.many 300 0 0}]", fmt.Sprint(found.Collections))

	p.run("repair", "db.c")
	p.requireCopyBut("db.many")
	assert.Zero(t, p.target.count("db.many", `{}`))
	p.exits(invoke.ExitNeedsPerson, "finalize")
	p.run("repair")
	p.requireVerifiedCopyThroughFinalize()
}

func TestStatusCanBeWatched(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	file := writeInto(t, t.TempDir(), "pcsm.env", "PCSM_TARGET_URI='"+p.pcsm.Target+"'\r\n")
	watch := p.withURIs("", "").start("status", "--watch", "--env-file", file)
	p.await("it shows the idle state", func() bool { return strings.Contains(watch.Answer(), "idle") })
	assert.NotContains(t, p.catchUp().Stderr, "STANDBY")
	p.await("it shows the change", func() bool { return strings.Contains(watch.Answer(), "just as the source was") })
	p.terminate(invoke.ExitDone, watch)
}
