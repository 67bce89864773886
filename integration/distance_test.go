package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

const anotherContinent = 300 * time.Millisecond

// withTargetAt returns a pair whose pcsm has that round trip to the target.
func (p *pair) withTargetAt(roundTrip time.Duration) *pair {
	p.t.Helper()
	l := p.newLinks()
	require.NoError(p.t, l.target.Delay(roundTrip))
	return p.through(l, linkedApp)
}

func TestARunToAnotherContinentEndsWithItsStatusMetricsAndHistory(t *testing.T) {
	p := newPair(t)
	metrics := p.pushMetrics()
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.source.insert("db.c", `{"_id": 2}`, `{"_id": 3}`)

	result := p.withTargetAt(anotherContinent).catchUp("--instance-id=distant")

	assert.NotContains(t, result.Stdout, "could not be read")
	assert.EqualValues(t, 2, metrics.value("events_applied_total"))
	assert.EqualValues(t, 1, p.target.count(stateDatabase+".history", `{"kind": "invocation", "instanceId": "distant"}`))
	assert.NotContains(t, p.rolesByInstance(), "distant")
}

func TestASignalInTheFirstStepToAnotherContinentIsNoFailure(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	run := p.withTargetAt(anotherContinent).start("once", "--run-for=1h")
	p.await("it is ACTIVE", func() bool { return strings.Contains(run.Log(), "ACTIVE") })

	p.terminate(invoke.ExitDone, run)

	assert.Empty(t, p.status().Lease.Holder)
}

func TestWritesToManyCollectionsReachADistantTarget(t *testing.T) {
	const collections = 50
	p := newPair(t)
	for n := range collections {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 0, 2, 0)
	}
	p.catchUp()
	for n := range collections {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 2, 1, 0)
		p.source.do("db", fmt.Sprintf(`{"update": "c%d", "updates": [{"q": {"_id": 0}, "u": {"$set": {"a": 1}}}]}`, n),
			fmt.Sprintf(`{"delete": "c%d", "deletes": [{"q": {"_id": 1}, "limit": 1}]}`, n))
	}

	result := p.withTargetAt(100 * time.Millisecond).catchUp()

	assert.NotContains(t, result.Stderr, "no progress")
	p.requireCopy()
}
