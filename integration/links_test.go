package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/proxy"
)

var (
	// wideLink is slow for each connection, and for no number of them.
	wideLink   = proxy.Shape{RoundTrip: 10 * time.Millisecond, RatePerConnection: 250_000}
	narrowLink = proxy.Shape{Rate: 500_000}
)

func shapedLink(t *testing.T, address string, shape proxy.Shape) *proxy.Link {
	t.Helper()
	link, err := proxy.StartLink(address, shape)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	return link
}

// entrance is the primary, or a mongos.
func (s side) entrance() *cluster.Server {
	if len(s.Routers) > 0 {
		return s.Routers[0]
	}
	return s.primary()
}

// behind returns a link to the entrance, and a connection string by way of it, with the user of uri.
func (s side) behind(shape proxy.Shape, uri string) (*proxy.Link, string) {
	s.t.Helper()
	link := shapedLink(s.t, s.entrance().Address(), shape)
	if user, _, found := strings.Cut(uri, "@"); found {
		return link, user + "@" + link.Address()
	}
	return link, link.URI("appName=" + appName)
}

// across returns a pair whose pcsm has a link of that shape to each side.
func (p *pair) across(shape proxy.Shape) (far *pair, source, target *proxy.Link) {
	p.t.Helper()
	source, sourceURI := p.source.behind(shape, p.pcsm.Source)
	target, targetURI := p.target.behind(shape, p.pcsm.Target)
	return p.withURIs(sourceURI, targetURI), source, target
}

// churn inserts count documents, and changes some of them and of those before, so that the result depends on the order of the events.
func (s side) churn(namespace string, first, count int) {
	s.t.Helper()
	documents := make([]bson.D, count)
	for n := range documents {
		documents[n] = bson.D{{Key: "_id", Value: first + n}, {Key: "a", Value: 0}, {Key: "text", Value: strings.Repeat(rand.Text(), 10)}}
	}
	_, err := s.collection(namespace).InsertMany(s.t.Context(), documents)
	require.NoError(s.t, err)
	// In transactions, because a server writes those much faster.
	const perTransaction = 250
	for from := first - count/4; from < first+count/4; from += perTransaction {
		s.inTransaction(func(ctx context.Context) error {
			_, err := s.collection(namespace).UpdateMany(ctx, bson.M{"_id": bson.M{"$gte": from, "$lt": from + perTransaction}}, bson.M{"$inc": bson.M{"a": 1}})
			return err
		})
	}
	_, err = s.collection(namespace).DeleteMany(s.t.Context(), bson.M{"_id": bson.M{"$gte": first, "$mod": bson.A{41, 0}}})
	require.NoError(s.t, err)
}

func TestADistantOrSlowLinkCarriesCompressedMessages(t *testing.T) {
	for name, shape := range map[string]proxy.Shape{"distant": {RoundTrip: 10 * time.Millisecond}, "near and slow": narrowLink} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			const documents, padding = 2000, 5000
			far, source, target := p.across(shape)

			p.source.insertNumbered("db.c", 0, documents, padding)
			far.catchUp()
			p.source.insertNumbered("db.c", documents, documents, padding)
			far.catchUp()

			p.requireCopy()
			assert.Less(t, source.Received.Load(), int64(documents*padding/2))
			assert.Less(t, target.Sent.Load(), int64(documents*padding/2))
		})
	}
}

func TestCompressionFollowsTheURIAndWhatTheServerOffers(t *testing.T) {
	offering := func(compressors string) cluster.Options {
		return cluster.Options{MongodArgs: []string{"--networkMessageCompressors", compressors}}
	}
	p := newOwnPair(t, offering("disabled"), offering("snappy,zlib"))
	far, _, _ := p.across(proxy.Shape{RoundTrip: 10 * time.Millisecond})
	unpacked := func(compressor string) int64 {
		return p.target.do("admin", `{"serverStatus": 1}`).Lookup("network", "compression", compressor, "decompressor", "bytesOut").AsInt64()
	}
	const documents, padding = 100, 10_000

	p.source.insertNumbered("db.c", 0, documents, padding)
	far.catchUp()
	assert.Greater(t, unpacked("snappy"), int64(documents*padding))

	p.source.insertNumbered("db.c", documents, documents, padding)
	far.withURIs(far.pcsm.Source, far.pcsm.Target+"&compressors=zlib").catchUp()
	assert.Greater(t, unpacked("zlib"), int64(documents*padding))
	p.requireCopy()
}

// slicesRead counts the slices of a backlog that the server behind a link has been asked for, by a stage that only they have.
func (s side) slicesRead() int64 {
	s.t.Helper()
	status, err := s.entrance().Admin(s.t.Context(), bson.D{{Key: "serverStatus", Value: 1}})
	require.NoError(s.t, err)
	return status.Lookup("metrics", "aggStageCounters", "$replaceWith").AsInt64()
}

func TestABacklogOfEveryKindOfEventIsReadInSlices(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.do("db", `{"create": "capped", "capped": true, "size": 50000}`)
	p.catchUp("--exclude-namespaces=db.noise")
	// One stream reads the beginning, for longer on a busier machine. So that is not the part to be tested.
	p.source.churn("db.first", 0, 8000)
	for round := range 4 {
		p.source.churn("db.c", 1500*round, 1500)
		p.source.insertNumbered("db.noise", 3000*round, 3000, 100)
		p.source.insertNumbered("db.capped", 200*round, 200, 100)
		p.source.insertAtomically(numberedDocuments(-2000*(round+1), 2000, 400))
		p.source.insertNumbered("db.large", round, 1, 2_000_000*round)
		p.source.do("db", fmt.Sprintf(`{"createIndexes": "large", "indexes": [{"key": {"f%d": 1}, "name": "f%d"}]}`, round, round))
	}
	_, source := p.source.behind(wideLink, "")

	p.withURIs(source, p.pcsm.Target).catchUp()

	assert.Positive(t, p.source.slicesRead())
	p.requireCopyOf("db.c", "db.capped", "db.first", "db.large")
	assert.True(t, p.status().Level)
}

func TestADistantBacklogIsSlicedFromInsideItsFirstTransactionIfTheLastRunSliced(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.do("db", `{"create": "c"}`)
	p.catchUp()
	p.target.do(stateDatabase, `{"update": "health", "updates": [{"q": {"_id": "health"}, "u": {"$set": {"sizes.slicing": true}}, "upsert": true}]}`)
	p.source.insertAtomically(numberedDocuments(-2000, 2000, 400))
	for round := range 3 {
		p.source.churn("db.c", 8000*round, 8000)
	}
	_, source := p.source.behind(proxy.Shape{RoundTrip: 150 * time.Millisecond}, "")
	far := p.withURIs(source, p.pcsm.Target)

	victim := far.launch("victim")
	p.await("it has committed some", func() bool { p.requireRunning(victim); return p.target.count("db.c", `{}`) > 0 })
	victim.Kill()
	assert.Positive(t, p.source.slicesRead(), "the first reply holds only a part of the transaction")
	far.catchUp("--instance-id=victim")

	p.requireCopy()
	assert.Zero(t, p.target.count(stateDatabase+".health", `{"sizes.slicing": true}`), "the backlog is over")
}

func TestASliceThatFailsIsReadAgainByOneStream(t *testing.T) {
	r := newOwnPair(t, cluster.Options{}, cluster.Options{}).beginTrial()
	r.source.churn("shop.churn", 0, 8000)
	_, source := r.source.behind(wideLink, "")
	const cursorNotFound = 43
	// The stream, the scout and a few slices get through.
	awaitHit, clear := r.source.failCommands(appName, bson.M{"skip": 5}, bson.M{"errorCode": cursorNotFound}, "aggregate")

	run := r.withURIs(source, r.pcsm.Target).start("once", "--until-caught-up")
	awaitHit()
	clear()

	r.waitFor(invoke.ExitDone, run)
	assert.Positive(t, r.source.slicesRead())
	r.requireIntact()
}

// mostLanes is the widest batch that a slot still shows.
func (p *pair) mostLanes() (most int64) {
	for _, slot := range p.target.find(stateDatabase+".checkpoints", bson.M{"lane": bson.M{"$exists": true}}) {
		most = max(most, slot.Lookup("lane", "count").AsInt64())
	}
	return most
}

// killAcrossWideLinks kills instances as soon as they have committed some of a backlog, and so with batches in flight.
func (p *pair) killAcrossWideLinks(namespace string, rounds int) (overlapped bool, mostLanes int64) {
	p.t.Helper()
	far, _, _ := p.across(wideLink)
	for round := range rounds {
		p.source.churn(namespace, 8000*round, 8000)
	}
	p.source.insert(namespace, `{"_id": "last"}`)
	for range rounds {
		victim := far.launch("victim", shortestTTL, "--log-level=trace")
		p.await("it has committed a wide batch, or all", func() bool {
			p.requireRunning(victim)
			return strings.Contains(victim.Log(), "overlapped=true") || p.target.count(namespace, `{"_id": "last"}`) > 0
		})
		victim.Kill()
		overlapped, mostLanes = overlapped || strings.Contains(victim.Log(), "overlapped=true"), max(mostLanes, p.mostLanes())
	}
	far.catchUp("--instance-id=victim", "--log-level=trace")
	return overlapped, max(mostLanes, p.mostLanes())
}

func TestKillsAmongManyOverlappingLanesLoseNothing(t *testing.T) {
	r := newOwnPair(t, cluster.Options{}, cluster.Options{}).beginTrial()

	overlapped, mostLanes := r.killAcrossWideLinks("shop.churn", 3)

	assert.True(t, overlapped, "no batch was sent while another committed")
	assert.Greater(t, mostLanes, int64(8))
	r.requireIntact()
}

func TestALaneThatMeetsDriftCommitsNoLaterBatch(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", -1, 1, 0)
	p.catchUp()
	p.target.do("db", `{"delete": "c", "deletes": [{"q": {}, "limit": 0}]}`)
	p.source.insertNumbered("db.c", 0, 10_000, 100)
	p.source.do("db", `{"update": "c", "updates": [{"q": {"_id": -1}, "u": {"$set": {"a": 1}}}]}`)
	p.source.insertNumbered("db.c", 10_000, 20_000, 100)
	_, target := p.target.behind(wideLink, "")

	p.withURIs(p.pcsm.Source, target).exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Contains(t, p.status().Error, "with _id -1, is missing")
	p.target.insert("db.c", `{"_id": -1, "a": 0, "pad": ""}`)
	p.run("resume", "--from-failure")
	p.catchUp()
	p.requireCopy()
	assert.EqualValues(t, 30_001, p.status().EventsApplied)
}

func TestACloneAcrossWideLinksKeepsToTheRateAndStoresItsWidth(t *testing.T) {
	p := newPair(t)
	const documents, rate = 60_000, 1000
	p.source.churn("db.c", 0, documents/20)
	p.source.insertNumbered("db.d", 0, documents, 1000)
	far, _, _ := p.across(wideLink)

	limited := p.report(far.runOrStall("--json", "--run-for=3s", fmt.Sprint("--max-rate=", rate)))
	assert.LessOrEqual(t, float64(limited.DocumentsCopied), rate*(limited.DurationSeconds+1))

	far.catchUp()
	p.requireCopy()
	far.run("verify")
	assert.EqualValues(t, 1, p.target.count(stateDatabase+".health", `{"sizes.walkers.workers": {"$gte": 2}}`))
}

func TestALongLinkCarriesMoreAtOnceAndLosesNothingToAKill(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 60_000, 1000)
	far, _, _ := p.across(proxy.Shape{RoundTrip: 60 * time.Millisecond})

	victim := far.launch("victim")
	p.await("it has cloned some", func() bool { p.requireRunning(victim); return p.target.count("db.c", `{}`) > 0 })
	victim.Kill()
	far.catchUp("--instance-id=victim")
	far.run("verify")

	p.requireCopy()
	assert.EqualValues(t, 60_000, p.status().InitialSync.ClonedDocuments)
}

func TestManySmallCollectionsAcrossALinkKeepToTheRate(t *testing.T) {
	p := newPair(t)
	const collections, rate = 64, 500
	for n := range collections {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 0, rate/5, 0)
	}
	far, _, _ := p.across(proxy.Shape{RoundTrip: 10 * time.Millisecond})

	limited := p.report(far.runOrStall("--json", "--run-for=4s", fmt.Sprint("--max-rate=", rate)))

	assert.LessOrEqual(t, float64(limited.DocumentsCopied), rate*(limited.DurationSeconds+1))
}

func TestHoldersWithManySlotsAndWithFewTakeTurns(t *testing.T) {
	r := newPair(t).beginTrial()
	far, _, _ := r.across(proxy.Shape{RoundTrip: 10 * time.Millisecond})

	for range 2 {
		far.catchUp()
		r.catchUp()
	}

	assert.EqualValues(t, 65, r.target.count(stateDatabase+".checkpoints", `{}`))
	r.requireIntact()
}
