package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/workload"
)

// requireLevel requires that the status says level, and that the target is the source at the status's time.
func (p *pair) requireLevel(w workload.Workload) {
	p.t.Helper()
	status := p.status()
	require.True(p.t, status.Level, "level")
	require.NoError(p.t, w.CheckBalance(p.t.Context(), p.target.Client))
	require.NoError(p.t, p.compare(compare.Options{BeforeFinalize: true, SourceAt: status.LastReplicatedOpTime.TS.Timestamp}))
}

func TestEachRunUnderWritesLeavesTheTargetLevel(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{Writers: 4})
	stop := p.keepWriting(w)
	p.catchUp()
	p.requireLevel(w)

	for range 2 {
		p.shortRun()
		p.requireLevel(w)
	}
	stop()
}

func TestARunThatEndsInsideABacklogLeavesTheTargetLevel(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	p.catchUp()
	p.write(w, 800)
	end := p.source.now()

	run := p.shortRun("--max-rate=100")

	assert.True(t, run.Status.LastReplicatedOpTime.TS.Before(end), "the rate limit should leave some of the backlog")
	p.requireLevel(w)
	p.catchUp()
	p.requireCopy()
}
