//go:build long

package integration

import (
	"testing"

	"pcsm/integration/cluster"
)

func TestAnAmbiguousUpdateThatChangesAShardKeyStopsTheRunUntilARepair(t *testing.T) {
	twoShards := cluster.Options{Shards: 2}
	p := newOwnPair(t, twoShards, twoShards)
	p.source.administer("db", splitAcross("c", `{"k": 1}`, `{"k": 10}`)...)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "k": 1, "a": 1, "a": 2, "o": {"x": 1}, "o": 5, "b": 1, "b": 2, "n": 1, "pad": "$pad"}]}`)
	p.settle()

	p.source.administer("db", `{"updateOne": "c", "q": {"_id": 1, "k": 1}, "u": {"$set": {"k": 2}, "$unset": {"n": 1}}}`)
	p.settle()
	p.requireCopy()

	for _, update := range []string{
		`"q": {"_id": 1, "k": 2}, "u": {"$set": {"k": 3}, "$unset": {"a": 1}}`,
		`"q": {"_id": 1, "k": 3}, "u": {"$set": {"k": 4, "b": 3}}`,
		`"q": {"_id": 1, "k": 4}, "u": {"$set": {"k": 5, "o.x": 2}}`,
	} {
		p.source.administer("db", `{"updateOne": "c", `+update+`}`)

		p.requireStopUntilRepair("db.c", "twice")
		p.requireCopy()
		p.source.play("db", `{"delete": "c", "deletes": [{"q": {"_id": "later"}, "limit": 0}]}`)
	}
}
