//go:build long

package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
)

// longestDefaultRun is the default TTL, and ample time to drain and release.
const longestDefaultRun = 18 * time.Second

// requireDefaultRunsCopy requires that so many default runs of another pair's pcsm finish the copy,
// and that each on the way moves something or says what it waits for.
func (p *pair) requireDefaultRunsCopy(far *pair, most int) {
	p.t.Helper()
	// Writes to capped collections arrive before the status counts them.
	done := func() string {
		status := p.status()
		names, err := p.target.Client.Database("db").ListCollectionNames(p.t.Context(), bson.M{})
		require.NoError(p.t, err)
		ids := map[string][]string{}
		for _, name := range names {
			if found := p.target.ids("db." + name); len(found) > 0 {
				ids[name] = found
			}
		}
		return fmt.Sprint(status.EventsApplied, status.InitialSync.ClonedDocuments, ids)
	}
	for range most {
		before, started := done(), time.Now()
		result := far.runOrStall(scheduledID)
		assert.Less(p.t, time.Since(started), longestDefaultRun, "the run hung")
		switch {
		case p.compare(compare.Options{BeforeFinalize: true}) == nil && result.ExitCode == invoke.ExitDone:
			return
		case result.ExitCode == invoke.ExitFailed:
			assert.NotNil(p.t, p.status().WaitingFor, "a failed run says what it waits for")
		default:
			require.True(p.t, done() != before, "success, and nothing moved: %s", result)
		}
	}
	require.Failf(p.t, "the copy is unfinished", "after %d runs: %v", most, p.compare(compare.Options{BeforeFinalize: true}))
}

// incompressibleDocuments take their full size on a link.
func incompressibleDocuments(count, size int) []bson.D {
	documents := make([]bson.D, count)
	for n := range documents {
		noise := make([]byte, size)
		rand.Read(noise)
		documents[n] = bson.D{{Key: "_id", Value: n}, {Key: "noise", Value: noise}}
	}
	return documents
}

// withSlowLink returns a pair whose pcsm has that bandwidth on each connection to "source" or "target".
func (p *pair) withSlowLink(to string, kilobytesPerSecond int) *pair {
	p.t.Helper()
	l := p.newLinks()
	require.NoError(p.t, l.to(to).Throttle(kilobytesPerSecond))
	return p.through(l, linkedApp)
}

func TestDefaultRunsCopyATransactionOverASlowLink(t *testing.T) {
	for name, c := range map[string]struct {
		side                                string
		kilobytesPerSecond, documents, size int
	}{
		"small documents from the source": {"source", 1000, 14_000, 1000},
		"large documents from the source": {"source", 1000, 14, 1_000_000},
		"to the target":                   {"target", 250, 60, 100_000},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insert("db.c", `{"_id": "before"}`)
			p.catchUp()

			p.source.insertAtomically(incompressibleDocuments(c.documents, c.size))

			p.requireDefaultRunsCopy(p.withSlowLink(c.side, c.kilobytesPerSecond), 8)
		})
	}
}

func TestDefaultRunsCloneToATargetOverASlowLink(t *testing.T) {
	for _, kilobytesPerSecond := range []int{250, 100} {
		t.Run(fmt.Sprint(kilobytesPerSecond), func(t *testing.T) {
			p := newPair(t)

			// One connection needs half a minute for these.
			_, err := p.source.collection("db.c").InsertMany(t.Context(), incompressibleDocuments(3*kilobytesPerSecond, 10_000))
			require.NoError(t, err)

			p.requireDefaultRunsCopy(p.withSlowLink("target", kilobytesPerSecond), 10)
		})
	}
}

// replicateManyCapped replicates db.c0 and so on, and returns a function that inserts into each, in an order other than the _ids'.
func (p *pair) replicateManyCapped(collections int) (write func()) {
	for n := range collections {
		p.source.do("db", fmt.Sprintf(`{"create": "c%d", "capped": true, "size": 100000, "max": 4}`, n))
	}
	id := 0
	write = func() {
		for range 3 {
			id--
			for n := range collections {
				p.source.insertNumbered(fmt.Sprint("db.c", n), id, 1, 0)
			}
		}
		p.source.insertNumbered("db.plain", id, 1, 0)
	}
	write()
	p.catchUp()
	return write
}

func TestDefaultRunsWriteToManyCappedCollectionsAtADistance(t *testing.T) {
	for collections, roundTrip := range map[int]time.Duration{20: 100 * time.Millisecond, 50: 200 * time.Millisecond} {
		t.Run(fmt.Sprint(collections), func(t *testing.T) {
			p := newPair(t)
			write := p.replicateManyCapped(collections)

			write()

			p.requireDefaultRunsCopy(p.withTargetAt(roundTrip), 6)
		})
	}
}

func TestDefaultRunsRedoManyCappedCollectionsInOrderAfterAKill(t *testing.T) {
	p := newPair(t)
	write, far := p.replicateManyCapped(20), p.withTargetAt(100*time.Millisecond)
	write()
	awaitHit, release := p.target.hold("hangDuringBatchInsert", bson.M{"nss": "db.c10"})
	run := far.start("once", "--until-caught-up", scheduledID)
	awaitHit()

	run.Kill()
	p.wait(run)
	release()
	p.await("the dead run's insert has ended", func() bool { return len(p.target.operations(`{"command.insert": "c10"}`)) == 0 })
	write()

	p.requireDefaultRunsCopy(far, 6)
}

func TestDefaultRunsCopyMoreIndexKeysThanTheCacheHolds(t *testing.T) {
	p := newLonePair(t, cluster.Options{CacheGB: 1}, cluster.Options{CacheGB: 0.25})
	p.source.do("db", indexA)
	p.catchUp()
	documents := make([]bson.M, 2000)
	for n := range documents {
		keys := make([]int32, 500)
		for at := range keys {
			keys[at] = int32(at*len(documents) + n)
		}
		documents[n] = bson.M{"_id": n, "a": keys}
	}

	_, err := p.source.collection("db.c").InsertMany(t.Context(), documents)
	require.NoError(t, err)

	p.requireDefaultRunsCopy(p, 20)
}

func TestShortRunsInsideAHugeTransactionGetOnOrAskForALongerOne(t *testing.T) {
	const writes = 800_000
	p := newLonePair(t, cluster.Options{CacheGB: 2}, cluster.Options{CacheGB: 1})
	p.source.setParameter("transactionLifetimeLimitSeconds", 600)
	p.source.insert("db.c", `{"_id": "before"}`)
	p.catchUp()
	p.source.inTransaction(func(ctx context.Context) error {
		for documents := range slices.Chunk(numberedDocuments(0, writes, 0), 50_000) {
			if _, err := p.source.collection("db.c").InsertMany(ctx, documents); err != nil {
				return err
			}
		}
		return nil
	})
	// The further in the checkpoint is, the longer the source takes to resume from it.
	holder := p.startHolder("holder")
	p.await("half is applied", func() bool { return p.status().EventsApplied > writes/2 })
	p.terminate(invoke.ExitDone, holder)

	for range 3 {
		if p.status().EventsApplied < writes {
			p.requireProgressOrAdvice()
		}
	}

	p.catchUp("--lease-ttl=2s")
	assert.EqualValues(t, writes, p.status().EventsApplied)
	assert.EqualValues(t, writes+1, p.target.count("db.c", `{}`))
	p.assertNotWaiting()
}

func TestCatchingUpGivesUpOnASourceThatKeepsNoSnapshots(t *testing.T) {
	p := newPair(t)
	restore := p.forgetSnapshots()

	p.exits(invoke.ExitFailed, "once", "--until-caught-up")

	p.requireWaitingForSnapshots()
	restore()
	p.catchUp()
	p.requireCopy()
}
