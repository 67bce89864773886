package integration

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// killAtRandom kills invocations after random times. They share an id, so that none waits for a dead one's lease.
func (p *pair) killAtRandom(w workload.Workload, kills int, args ...string) {
	p.t.Helper()
	random := rand.New(rand.NewPCG(w.Seed, uint64(kills)))
	for range kills {
		run := p.start(append([]string{"once", "--run-for=1h", "--instance-id=victim"}, args...)...)
		time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		run.Kill()
		p.waitFor(invoke.Killed, run)
	}
}

func testKills(t *testing.T, kills int) {
	p := newPair(t)
	w := p.load(workload.Workload{Documents: 3000})
	stop := p.keepWriting(w)

	p.killAtRandom(w, kills, "--max-rate=1500")
	p.catchUp("--instance-id=victim")
	p.requireLevel(w)

	p.write(w, 1000)
	p.killAtRandom(w, kills)
	stop()
	p.catchUp("--instance-id=victim")
	p.requireCopy()
	require.True(t, p.status().Level)
}

func TestKillsInTheCloneAndInABacklogLoseNothing(t *testing.T) { testKills(t, 6) }
