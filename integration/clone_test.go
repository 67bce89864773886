package integration

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// shortRunsUntilSynced repeats short invocations until the initial sync is complete, and counts them.
func (p *pair) shortRunsUntilSynced(args ...string) (runs int) {
	p.t.Helper()
	var cloned int64
	for synced := false; !synced; runs++ {
		require.Less(p.t, runs, 60, "the initial sync does not finish")
		progress := p.shortRun(args...).Status.InitialSync
		require.GreaterOrEqual(p.t, progress.ClonedSizeBytes, cloned, "the clone went backwards")
		cloned, synced = progress.ClonedSizeBytes, progress.Completed
	}
	return runs
}

func TestCloneFinishesThroughTwoSecondRunsUnderWrites(t *testing.T) {
	p := newPair(t)
	const documents = 4000
	w := p.load(workload.Workload{Documents: documents, Rate: 100})
	stop := p.keepWriting(w)

	runs := p.shortRunsUntilSynced("--max-rate=1000")

	assert.Greater(t, runs, 1, "the rate limit should spread the clone over several runs")
	assert.Less(t, p.status().InitialSync.ClonedDocuments, int64(documents*5/4), "the clone began again")
	p.requireLevel(w)
	stop()
	p.catchUp()
	p.requireCopy()
}

func TestAnIndexBuildOutlivesTheRunsThatWaitForIt(t *testing.T) {
	const builds = `{"command.createIndexes": "items", "desc": {"$regex": "^IndexBuildsCoordinator"}}`
	for name, streamed := range map[string]bool{"in the clone": false, "in the stream": true} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			// A small collection is indexed while it is empty, which takes no build.
			w := p.load(workload.Workload{Documents: 2000})
			if streamed {
				p.catchUp()
				p.source.do("shop", `{"createIndexes": "items", "indexes": [{"name": "late", "key": {"detail.price": 1}}]}`)
			}
			_, release := p.target.hold("hangAfterStartingIndexBuildUnlocked", nil)
			p.await("a run has begun the build", func() bool {
				p.shortRun()
				return len(p.target.operations(builds)) > 0
			})
			build := p.target.operations(builds)[0].Lookup("opid")
			if streamed {
				// The server refuses this during a build, so it has to wait across runs.
				p.source.do("shop", `{"collMod": "items", "index": {"name": "late", "hidden": true}}`)
			}
			p.write(w, 50)

			during := p.shortRun()

			assert.Equal(t, streamed, during.Status.InitialSync.Completed)
			still := p.target.operations(builds)
			require.Len(t, still, 1)
			assert.Equal(t, build, still[0].Lookup("opid"), "the build was begun again")
			release()
			p.catchUp()
			p.requireCopy()
		})
	}
}

func TestAReadThatIsPutOffIsWarnedOfAndFindsItsCollectionGrown(t *testing.T) {
	const snapshotTooOld = 239
	p := newPair(t)
	fill := func(from, to int) {
		p.source.do("shop", fmt.Sprintf(`{"aggregate": 1, "cursor": {}, "pipeline": [{"$documents": [{"_id": {"$range": [%d, %d]}}]},
			{"$unwind": "$_id"}, {"$set": {"pad": "%s"}}, {"$merge": "items"}]}`, from, to, strings.Repeat("x", 1000)))
	}
	fill(0, 100)
	_, release := p.source.failCommands(victimApp, bson.M{"skip": 0}, bson.M{"errorCode": snapshotTooOld, "namespace": "shop.items"}, "find")
	invocation := p.named(victimApp).start("once", "--until-caught-up")
	warning := regexp.MustCompile(`WARN.*will read again.*shop\.items`)
	p.await("it warns", func() bool { return warning.MatchString(invocation.Log()) })
	p.signal(instance{invocation, "the first run"}, syscall.SIGTERM)
	p.wait(invocation)
	release()
	fill(100, 10_000)

	p.catchUp()

	p.requireCopy()
	done := p.status().InitialSync
	assert.EqualValues(t, 10_000, done.ClonedDocuments)
	assert.Equal(t, done.ClonedSizeBytes, done.EstimatedCloneSizeBytes, "it was not measured again")
}

func TestAFewLargeDocumentsAmongManySmallDoNotSwellTheReplies(t *testing.T) {
	const documents, largeEvery, largeBytes, fullReply = 6000, 100, 500_000, 16 << 20
	p := newPair(t)
	p.source.do("shop", fmt.Sprintf(`{"aggregate": 1, "cursor": {}, "pipeline": [{"$documents": [{"_id": {"$range": [0, %d]}}]}, {"$unwind": "$_id"},
		{"$set": {"pad": {"$cond": [{"$mod": ["$_id", %d]}, "", "%s"]}}}, {"$merge": "items"}]}`, documents, largeEvery, strings.Repeat("x", largeBytes)))
	p.source.do("shop", `{"profile": 2}`)

	p.catchUp()

	p.source.do("shop", `{"profile": 0}`)
	const later = `{"op": "getmore", "command.batchSize": {"$gt": %d}}`
	assert.Positive(t, p.source.count("shop.system.profile", fmt.Sprintf(later, 0)))
	assert.Zero(t, p.source.count("shop.system.profile", fmt.Sprintf(later, fullReply/largeBytes*largeEvery)))
	p.requireCopy()
}

func TestIdleWalkersTakeOverPartsOfARange(t *testing.T) {
	// Each collection is one range at first, which the rate limit makes many steps.
	const documents, rate = 3000, "--max-rate=3000"
	kinds := `[{"$toDouble": "$n"}, {"$concat": ["a", {"$toString": "$n"}]}, {"$concat": ["B", {"$toString": "$n"}]}, {"n": "$n"}, {"$toDate": {"$toLong": "$n"}}]`
	fill := fmt.Sprintf(`{"aggregate": 1, "cursor": {}, "pipeline": [{"$documents": [{"n": {"$range": [2, %d]}}]}, {"$unwind": "$n"},
		{"$set": {"_id": {"$arrayElemAt": [%s, {"$mod": ["$n", 5]}]}}}, {"$merge": "filling"}]}`, documents, kinds)
	for name, create := range map[string]string{"plain": `{"create": "c"}`, "caseless": createCaseless, "clustered": createClustered} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.play("shop", create, insertIDs(`{"$minKey": 1}`, `{"$maxKey": 1}`), fill)
			// 8.3 refuses a $merge into a collection of another collation.
			_, err := p.source.collection("shop.c").InsertMany(t.Context(), p.source.find("shop.filling", bson.M{}))
			require.NoError(t, err)
			p.source.do("shop", `{"drop": "filling"}`)
			since := p.target.now()

			p.catchUp(rate)

			p.requireCopy()
			assert.EqualValues(t, documents, p.status().InitialSync.ClonedDocuments)
			bounded := bson.M{"ts": bson.M{"$gt": since}, "o.applyOps": bson.M{"$elemMatch": bson.M{"op": "i", "o.max": bson.M{"$exists": true}}}}
			divisions, err := p.target.collection("local.oplog.rs").CountDocuments(t.Context(), bounded)
			require.NoError(t, err)
			assert.Positive(t, divisions)

			p.target.play("shop", deleteID(`"a2996"`))
			verified := p.sweep(invoke.ExitNeedsPerson, "verify", rate)
			assert.Equal(t, []string{`shop.c missing "a2996"`}, differencesOf(verified))
		})
	}
}
