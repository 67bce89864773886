package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/model"
)

const (
	anotherContinent = 300 * time.Millisecond
	// anotherCity is just far enough for writes to be gathered.
	anotherCity = 3 * time.Millisecond
)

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

func (p *pair) testManyCollectionsAtADistance() (inserts int64) {
	const collections = 50
	for n := range collections {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 0, 2, 0)
	}
	p.catchUp()
	for n := range collections {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 2, 1, 0)
		p.source.do("db", fmt.Sprintf(`{"update": "c%d", "updates": [{"q": {"_id": 0}, "u": {"$set": {"a": 1}}}]}`, n),
			fmt.Sprintf(`{"delete": "c%d", "deletes": [{"q": {"_id": 1}, "limit": 1}]}`, n))
	}
	before := p.target.timesRun("insert")

	result := p.withTargetAt(100 * time.Millisecond).catchUp()

	assert.NotContains(p.t, result.Stderr, "no progress")
	p.requireCopy()
	return p.target.timesRun("insert") - before
}

func TestWritesToManyCollectionsReachADistantTarget(t *testing.T) {
	p := newPair(t)

	inserts := p.testManyCollectionsAtADistance()

	assert.Equal(t, p.target.majorVersion() >= 8, inserts < 10, "from 8.0 the writes share a bulkWrite, but there were %d inserts", inserts)
}

func (s side) timesRun(command string) int64 {
	s.t.Helper()
	status, err := s.primary().Admin(s.t.Context(), bson.D{{Key: "serverStatus", Value: 1}})
	require.NoError(s.t, err)
	return status.Lookup("metrics", "commands", command, "total").AsInt64()
}

func TestDriftAmongGatheredWritesNamesItsCollection(t *testing.T) {
	for _, name := range []string{
		"an update of a deleted document", "a delete of a deleted document", "an insert of a taken _id", "an insert into a dropped collection",
	} {
		t.Run(name, func(t *testing.T) {
			p, d := newPair(t), drifts[name]
			p.source.play("db", d.setUp...)
			p.source.insert("db.before", `{"_id": 1}`)
			p.source.insert("db.after", `{"_id": 1}`)
			p.catchUp()
			p.target.play("db", d.target...)
			p.source.insert("db.before", `{"_id": 2}`)
			p.source.play("db", d.source...)
			p.source.insert("db.after", `{"_id": 2}`)

			p.withTargetAt(anotherCity).exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

			for _, word := range []string{"write to db.c:", "pcsm repair", d.mentions} {
				assert.Contains(t, p.status().Error, word)
			}
			assert.EqualValues(t, 1, p.target.count("db.after", `{}`))
		})
	}
}

func TestUpdatesFarLargerThanTheirDiffsReachADistantTarget(t *testing.T) {
	p := newPair(t)
	long := strings.Repeat("k", 1000)
	fields, set := bson.M{"pad": strings.Repeat("x", 20_000)}, bson.M{}
	for n := range 800 {
		fields[fmt.Sprint("f", n)], set[fmt.Sprint(long, ".f", n)] = 0, 1
	}
	_, err := p.source.collection("db.c").InsertMany(t.Context(), slices.Repeat([]bson.M{{long: fields}}, 24))
	require.NoError(t, err)
	p.source.insert("db.other", `{"_id": 1}`)
	p.catchUp()
	p.source.insert("db.other", `{"_id": 2}`)
	_, err = p.source.collection("db.c").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": set})
	require.NoError(t, err)

	p.withTargetAt(anotherCity).catchUp()

	p.requireCopy()
}

func TestARandomHistoryIsCopiedExactlyToADistantTarget(t *testing.T) {
	newPair(t).withTargetAt(anotherCity).testRandomHistory(model.Options{Steps: 200})
}
