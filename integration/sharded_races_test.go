//go:build long

package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

// These are about a source or a target that has moved on from where the stream stands.
func TestShardedClustersAheadOfTheStream(t *testing.T) {
	// One name for both gives their shards the same names.
	o := cluster.Options{Name: "both", Shards: 2, Version: programs.SourceVersion()}
	r := shardedRoute{t, startGuarded(t, o), startGuarded(t, o)}
	r.run("verify", verifiesAheadOfTheStream)
	r.run("writes through a resharding", followsWritesThroughAResharding)
	r.run("idle copies that have moved", findsIdleCopiesThatHaveMoved)
	r.run("zones", zonesACollectionThatHasMovedOn)
}

func verifiesAheadOfTheStream(p *pair) {
	p.source.administer("db", keyed("moving", `"k": %d`))
	p.settle()
	p.source.insertNumbered("db.backlog", 0, 100, 0)

	// The verify lists the source once it has worked off the backlog, by when more has happened there.
	verify := p.start("verify", "--max-rate=20")
	p.await("the backlog is being applied", func() bool { return p.target.count("db.backlog", `{}`) > 0 })
	for id := range 10 {
		p.source.insertNumbered("db.backlog", 100+id, 1, 0)
	}
	p.source.administer("db", keyed("late", `"k": %d`), `{"movePrimary": "$db", "to": "$away"}`)
	p.source.administer("db", touch("moving", 1, `"k": 1`)...)
	p.waitFor(invoke.ExitDone, verify)
	p.finishSharded()
}

func followsWritesThroughAResharding(p *pair) {
	p.source.administer("db", byK...)
	p.settle()
	resharded := make(chan struct{})
	var writer errgroup.Group
	writer.Go(func() error {
		for n := range 100_000 {
			select {
			case <-resharded:
				return nil
			default:
			}
			filter := bson.M{"_id": n % 10, "k": n % 10 * 10, "z": n % 10 * 10}
			if _, err := p.source.collection("db.c").UpdateOne(p.t.Context(), filter, bson.M{"$inc": bson.M{"n": 1}}); err != nil {
				return err
			}
		}
		return nil
	})
	p.source.administer("db", `{"reshardCollection": "$db.c", "key": {"z": 1}, "numInitialChunks": 2}`)
	close(resharded)
	require.NoError(p.t, writer.Wait())
	p.finishSharded()
}

func findsIdleCopiesThatHaveMoved(p *pair) {
	p.source.administer("db", keyed("dropped", `"k": %d`), keyed("unique", `"k": %d`),
		`{"createIndexes": "unique", "indexes": [{"name": "k", "key": {"k": 1}, "unique": true}]}`)
	p.settle()
	p.target.administer("db", `{"movePrimary": "$db", "to": "$away"}`)
	p.source.administer("db", `{"drop": "dropped"}`)
	p.settle()
	p.requireCopy()

	p.target.administer("db", `{"movePrimary": "$db", "to": "$away"}`)
	p.run("finalize")
	p.requireFinalCopy()
}

func zonesACollectionThatHasMovedOn(p *pair) {
	first, second := p.source.Shards[0].Name, p.source.Shards[1].Name
	p.source.administer("db", keyed("other", `"k": %d`), fmt.Sprintf(`{"addShardToZone": %q, "zone": "eu"}`, second))
	p.settle()
	p.source.administer("db", `{"shardCollection": "$db.c", "key": {"k": 1}}`, zoneRange(0, 1000, `"eu"`), keyed("c", `"k": %d, "z": %d`),
		`{"createIndexes": "c", "indexes": [{"name": "kz", "key": {"k": 1, "z": 1}}]}`,
		`{"refineCollectionShardKey": "$db.c", "key": {"k": 1, "z": 1}}`)
	p.source.do("admin", `{"renameCollection": "db.c", "to": "db.renamed"}`)
	p.settle()
	assert.Equal(p.t, []int64{0, 10}, p.target.spread("db.renamed", `{}`))

	p.source.administer("db", fmt.Sprintf(`{"addShardToZone": %q, "zone": "eu"}`, first), fmt.Sprintf(`{"removeShardFromZone": %q, "zone": "eu"}`, second))
	p.finishSharded()
	inZone := p.target.find("config.shards", bson.M{"tags": "eu"})
	require.Len(p.t, inZone, 1)
	assert.Equal(p.t, first, inZone[0].Lookup("_id").StringValue())
}
