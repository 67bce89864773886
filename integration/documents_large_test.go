package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/cluster"
)

const largestDocument = 16 << 20

// documentOfSize has exactly that many bytes, nearly all of them one letter.
func documentOfSize(t *testing.T, id, letter string, size int) bson.D {
	t.Helper()
	doc := bson.D{{Key: "_id", Value: id}, {Key: "n", Value: 0}, {Key: "text", Value: ""}}
	empty, err := bson.Marshal(doc)
	require.NoError(t, err)
	doc[2].Value = strings.Repeat(letter, size-len(empty))
	return doc
}

// newRoomyPair has caches in which a server can itself write the largest document.
func newRoomyPair(t *testing.T) *pair {
	return newOwnPair(t, cluster.Options{CacheGB: 1}, cluster.Options{CacheGB: 1})
}

func TestADocumentOfExactlyTheLargestSizeArrives(t *testing.T) {
	p := newRoomyPair(t)
	const id, size = "id", largestDocument
	ctx, c, all := t.Context(), p.source.collection("db.c"), bson.M{}
	insert := func() error { _, err := c.InsertOne(ctx, documentOfSize(t, id, "a", size)); return err }
	replace := func() error { _, err := c.ReplaceOne(ctx, all, documentOfSize(t, id, "b", size)); return err }
	touch := func() error { _, err := c.UpdateOne(ctx, all, bson.M{"$inc": bson.M{"n": 1}}); return err }
	rewrite := func() error {
		_, err := c.UpdateOne(ctx, all, bson.M{"$set": documentOfSize(t, id, "c", size)[2:]})
		return err
	}
	remove := func() error { _, err := c.DeleteOne(ctx, all); return err }

	for _, writes := range [][]func() error{{insert}, {rewrite}, {replace, touch}, {remove, insert, touch}} {
		for _, write := range writes {
			require.NoError(t, write())
		}
		p.catchUp()
		p.requireCopy()
	}
	p.run("verify")
}

func TestHugeDocumentsOfABacklogGoTwoAtATimeAndSurviveAKill(t *testing.T) {
	p := newRoomyPair(t)
	p.source.insert("db.c", `{"_id": "first"}`)
	p.catchUp()
	// Each _id comes again at once, so two batches in flight have the same document.
	const writes, size = 12, largestDocument * 9 / 16
	for n := range writes {
		id := fmt.Sprint(n / 2)
		_, err := p.source.collection("db.c").ReplaceOne(t.Context(), bson.M{"_id": id}, documentOfSize(t, id, fmt.Sprint(n%2), size), options.Replace().SetUpsert(true))
		require.NoError(t, err)
	}
	time.Sleep(2 * time.Second) // Only then are they a backlog.
	p.source.insert("db.c", `{"_id": "last"}`)

	victim := p.launch("victim", shortestTTL, "--log-level=trace")
	p.await("it has a second batch on its way, or all", func() bool {
		p.requireRunning(victim)
		return strings.Contains(victim.Log(), "overlapped=true") || p.target.count("db.c", `{"_id": "last"}`) > 0
	})
	victim.Kill()
	p.catchUp("--instance-id=victim")

	assert.Contains(t, victim.Log(), "events=1 lanes=8")
	p.requireCopy()
	assert.EqualValues(t, writes+1, p.status().EventsApplied)
}

// inTransaction commits what writes does with the context that it is given.
func (s side) inTransaction(writes func(ctx context.Context) error) {
	s.t.Helper()
	require.NoError(s.t, s.Client.UseSession(s.t.Context(), func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		if err := session.StartTransaction(); err != nil {
			return err
		}
		if err := writes(ctx); err != nil {
			return err
		}
		return session.CommitTransaction(ctx)
	}))
}

// numberedDocuments have the _ids from first on, and some bytes of padding each.
func numberedDocuments(first, count, padding int) []bson.D {
	documents, pad := make([]bson.D, count), strings.Repeat("x", padding)
	for n := range documents {
		documents[n] = bson.D{{Key: "_id", Value: first + n}, {Key: "a", Value: 0}, {Key: "pad", Value: pad}}
	}
	return documents
}

func (s side) insertNumbered(namespace string, first, count, padding int) {
	s.t.Helper()
	_, err := s.collection(namespace).InsertMany(s.t.Context(), numberedDocuments(first, count, padding))
	require.NoError(s.t, err)
}

func TestATransactionLargerThanABatchAndARunArrivesOnce(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "before", "a": 0}`)
	p.catchUp()
	const documents = 2200
	p.source.inTransaction(func(ctx context.Context) error {
		c := p.source.collection("db.c")
		if _, err := c.InsertMany(ctx, numberedDocuments(0, documents, 10_000)); err != nil {
			return err
		}
		_, err := c.UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"a": 1}})
		return err
	})

	// The rate limit holds the run after the transaction's first batch.
	run := p.start("once", "--run-for=1h", "--max-rate=1", "--instance-id=victim")
	p.awaitDocument("db.c", `{"_id": 0}`)
	run.Kill()
	p.wait(run)

	assert.Less(t, p.target.count("db.c", `{"a": 1}`), int64(documents))
	assert.False(t, p.status().Level, "the target is inside a transaction")
	p.catchUp("--instance-id=victim")
	p.requireCopy()
	status := p.status()
	assert.True(t, status.Level)
	assert.EqualValues(t, 2*documents+1, status.EventsApplied)
}
