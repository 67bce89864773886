package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// firstCommitSince counts the writes to db.c in the first later oplog entry that has any.
func (s side) firstCommitSince(since bson.Timestamp) (writes int) {
	s.t.Helper()
	var entry struct {
		O struct {
			ApplyOps []struct{ NS string } `bson:"applyOps"`
		}
	}
	filter := bson.M{"ts": bson.M{"$gt": since}, "o.applyOps.ns": "db.c"}
	require.NoError(s.t, s.collection("local.oplog.rs").FindOne(s.t.Context(), filter).Decode(&entry))
	for _, operation := range entry.O.ApplyOps {
		if operation.NS == "db.c" {
			writes++
		}
	}
	return writes
}

func TestTheNextRunKeepsTheSmallerBatchesThatTheCacheAskedFor(t *testing.T) {
	const codeTransactionTooLargeForCache, documents = 388, 2000
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "before"}`)
	p.catchUp()
	firstBatch := func() int {
		since := p.target.now()
		p.catchUp()
		return p.target.firstCommitSince(since)
	}
	// A transaction is cut only where its size demands it, so its first batch does not depend on timing.
	p.source.insertAtomically(numberedDocuments(0, documents, 1000))
	full := firstBatch()

	p.source.insertAtomically(numberedDocuments(documents, documents, 1000))
	_, clear := p.target.failCommands(appName, nil, bson.M{"errorCode": codeTransactionTooLargeForCache, "namespace": "db.c"}, "insert")
	require.Contains(t, p.exits(invoke.ExitFailed, "once", "--lease-ttl=3s").Stderr, "will try again")
	clear()

	assert.Less(t, firstBatch(), full*2/3)
	p.requireCopy()
	p.assertNotWaiting()
}
