package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// startSlowly returns a run that has found the lease free, and is still checking the source.
func (p *pair) startSlowly(args ...string) (slow *invoke.Invocation, goOn func()) {
	p.t.Helper()
	hold := p.source.newLink()
	hold.Cut()
	leaseReads := func() int64 {
		return p.target.do("admin", `{"top": 1}`).Lookup("totals", stateDatabase+".lease", "total", "count").AsInt64()
	}
	before := leaseReads()
	slow = p.withURIs(hold.URI(), p.pcsm.Target).start(append([]string{"once", "--json", "--instance-id=slow", endlessTTL}, args...)...)
	p.await("it has read the lease", func() bool { return leaseReads() > before })
	return slow, func() { require.NoError(p.t, hold.Heal()) }
}

func TestALeaseThatIsTakenWhileARunChecksTheSourceStaysTaken(t *testing.T) {
	p := newOwnPair(t, oneMember, oneMember)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	slow, goOn := p.startSlowly()

	p.launchActive("quick", endlessTTL)
	taken := p.leaseNow()
	goOn()

	assert.Equal(t, "STANDBY", p.report(p.waitFor(invoke.ExitDone, slow)).Role)
	assert.Equal(t, taken, p.leaseNow())
}

func TestALeaseThatIsTakenAndReleasedWhileARunChecksTheSourceIsFree(t *testing.T) {
	p := newOwnPair(t, oneMember, oneMember)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	slow, goOn := p.startSlowly("--until-caught-up")

	p.catchUp()
	released := p.leaseNow()
	goOn()

	p.waitFor(invoke.ExitDone, slow)
	assert.Equal(t, leaseDocument{Term: released.Term + 1, InstanceID: "slow"}, p.leaseNow())
}

func TestEveryKindOfRunLeavesTheHistoryItsLatestThousandEvents(t *testing.T) {
	const kept = 1000
	for name, run := range map[string]func(*pair){
		"one that works": func(p *pair) { p.catchUp() },
		"one that cannot reach the source": func(p *pair) {
			gone := p.source.newLink()
			gone.Cut()
			p.withURIs(gone.URI(), p.pcsm.Target).exits(invoke.ExitFailed, "once", "--run-for=1s")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insert("db.c", `{"_id": 1}`)
			p.catchUp()
			old := make([]bson.M, 2*kept)
			for n := range old {
				old[n] = bson.M{"kind": "ancient", "order": bson.Timestamp{T: 1, I: uint32(n + 1)}}
			}
			_, err := p.target.collection(stateDatabase+".history").InsertMany(t.Context(), old)
			require.NoError(t, err)

			run(p)

			events := p.historyEvents()
			require.Len(t, events, kept)
			assert.Equal(t, "invocation", events[len(events)-1].Kind)
			assert.EqualValues(t, 1, p.target.count(stateDatabase+".history", `{"kind": "released", "term": 1}`), "the latest must stay")
		})
	}
}
