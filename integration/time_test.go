package integration

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
)

const excludeNoise = "--exclude-namespaces=noise.*"

// newShortOplogPair has a source whose oplog holds a few megabytes.
func newShortOplogPair(t *testing.T) *pair {
	// A server keeps what its last periodic checkpoint would need.
	return newOwnPair(t, cluster.Options{OplogMB: 4, MongodArgs: []string{"--syncdelay", "1"}}, cluster.Options{})
}

// rollOplog writes to the database noise until the oplog has lost all that it held. It calls between after each write.
func (p *pair) rollOplog(between func()) {
	p.t.Helper()
	held := p.source.now()
	p.await("the oplog has rolled", func() bool {
		p.source.insertNumbered("noise.c", 0, 2, 300_000)
		p.source.do("noise", deleteAllOfC)
		between()
		var first struct{ TS bson.Timestamp }
		err := p.source.collection("local.oplog.rs").FindOne(p.t.Context(), bson.M{}).Decode(&first)
		return err == nil && first.TS.After(held)
	})
}

func (p *pair) requireCopyButNoise() {
	p.t.Helper()
	require.NoError(p.t, p.compare(compare.Options{BeforeFinalize: true, Ignored: func(namespace string) bool { return namespace == "noise.c" }}))
}

func TestAnOplogThatRollsPastTheCheckpointStopsTheRunUntilRepair(t *testing.T) {
	p := newShortOplogPair(t)
	const untouched = 500
	p.source.insertNumbered("untouched.c", 0, untouched, 0)
	playAll := func(part func(schemaCase) []string) {
		p.playSchemaCases(part)
		for _, name := range []string{"wraps", "converted", "narrowed"} {
			p.source.play(name, part(cappedCases[name])...)
		}
		p.source.play("series", part(seriesCases["modified"])...)
	}
	playAll(firstPart)
	p.catchUp(excludeNoise)
	checkpoint := p.status().LastReplicatedOpTime.TS
	playAll(secondPart)
	p.rollOplog(func() {})

	result := p.exits(invoke.ExitNeedsPerson, "once")

	status := p.status()
	assert.Equal(t, "failed", status.State)
	assert.Equal(t, checkpoint, status.LastReplicatedOpTime.TS, "it skipped ahead")
	for _, text := range []string{result.Stderr, status.Error} {
		assert.Contains(t, text, "oplog")
		assert.Contains(t, text, "pcsm repair")
	}
	p.run("resume", "--from-failure")
	p.exits(invoke.ExitNeedsPerson, "once")

	before := p.target.now()
	p.run("repair")

	p.requireCopyButNoise()
	assert.Empty(t, p.target.writesSince(before, `^untouched\.`), "it copied everything again")
	p.source.play("untouched", changeC)
	p.catchUp()
	p.requireCopyButNoise()
	p.run("verify")
}

func TestTheCheckpointKeepsMovingWhileOnlyExcludedNamespacesAreWritten(t *testing.T) {
	p := newShortOplogPair(t)
	p.source.play("db", fillC)
	p.catchUp(excludeNoise)

	p.rollOplog(func() { p.catchUp() })

	p.source.play("db", changeC)
	p.catchUp()
	p.requireCopyButNoise()
	assert.EqualValues(t, 2, p.status().EventsApplied)
}

func TestATransactionThatIsOpenAsTheReplicationStartsArrives(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)

	p.source.inTransaction(func(ctx context.Context) error {
		_, err := p.source.collection("db.c").UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"a": 1}})
		p.catchUp()
		return err
	})

	p.catchUp()
	p.requireCopy()
}

func TestAWriteThatHasItsTimeButHasNotCommittedAsTheReplicationStartsArrives(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)
	awaitHit, release := p.source.hold("hangAfterCollectionInserts", bson.M{"collectionNS": "db.c"})
	var writer errgroup.Group
	writer.Go(func() error {
		_, err := p.source.collection("db.c").InsertOne(t.Context(), bson.M{"_id": "in flight"})
		return err
	})
	awaitHit()

	run := p.start("once", "--until-caught-up")
	p.await("the run waits behind the write", func() bool {
		return len(p.source.operations(`{"appName": "`+appName+`", "microsecs_running": {"$gt": 300000}, "command.topologyVersion": null}`)) > 0
	})
	release()

	require.NoError(t, writer.Wait())
	p.waitFor(invoke.ExitDone, run)
	p.requireCopy()
}
