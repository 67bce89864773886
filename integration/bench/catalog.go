package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"pcsm/integration/proxy"
)

// benchmark is a workload and the way to measure it.
type benchmark struct {
	group, name, title string
	data               dataset
	// backlog is written while every contender stands at its checkpoint. Without one, the clone is timed.
	backlog writes
	// method is by default a race.
	method func(*stage, context.Context) ([]*row, error)
	// peerGoal is the wanted speed, in multiples of the peer's.
	peerGoal float64
	goal     goal
	// perCollection gives a clone's rate in collections.
	perCollection bool
	// selected, if set, is the one collection that is replicated.
	selected string
	// sourceLink and targetLink lie between the tool and that side.
	sourceLink, targetLink proxy.Shape
	// members is the size of each replica set, by default 1.
	members int
	// cacheGB is each server's cache, by default the server's own choice.
	cacheGB float64
	// beyondPeer marks what the peer does not copy.
	beyondPeer bool
}

var memoryGoal = goal{peakMB: 128}

// scaler applies --scale to a size.
type scaler func(size int) int

func catalog(n scaler, realistic dataset) []benchmark {
	var all []benchmark
	for _, group := range []struct {
		name       string
		benchmarks []benchmark
	}{
		{"main", mainBenchmarks(n)}, {"varied", variedBenchmarks(n)}, {"tenfold", tenfoldBenchmarks(n)},
		{"sites", siteBenchmarks(n, realistic)}, {"links", linkBenchmarks(n, realistic)}, {"cutovers", cutoverBenchmarks(n)},
		{"reshaping", reshapingBenchmarks(n, realistic)},
	} {
		for _, b := range group.benchmarks {
			b.group = group.name
			if b.backlog.count > 0 {
				b.title += fmt.Sprintf("; %s writes", humanize.Comma(int64(b.backlog.count)))
			}
			if b.data.documents > 0 {
				b.title += fmt.Sprintf("; %s documents loaded", humanize.Comma(int64(b.data.documents)))
			}
			if b.method == nil {
				if b.sourceLink != (proxy.Shape{}) || b.targetLink != (proxy.Shape{}) {
					b.goal.peakMB = linkMemoryGoal.peakMB
				}
				b.method, b.goal.peakMB = (*stage).race, cmp.Or(b.goal.peakMB, memoryGoal.peakMB)
			}
			all = append(all, b)
		}
	}
	return all
}

func mainBenchmarks(n scaler) []benchmark {
	backlog, million := n(300_000), dataset{documents: n(1_000_000)}
	full, third, few := dataset{documents: backlog}, dataset{documents: n(100_000)}, dataset{documents: 1000}
	return []benchmark{
		{name: "inserts", title: "Backlog of inserts", backlog: inserts(backlog), peerGoal: 3.2},
		{name: "deletes", title: "Backlog of deletes", data: full, backlog: deletes(backlog), peerGoal: 2.5},
		{name: "updates", title: "One update to each document, in random order",
			data: full, backlog: updates(backlog, full.documents), peerGoal: 2},
		{name: "hot", title: "Updates to a few hot documents",
			data: few, backlog: updates(backlog, few.documents), peerGoal: 4},
		{name: "mixed", title: "40% inserts, 45% updates, 5% replaces, 10% deletes",
			data: third, backlog: mixed(backlog, third.documents), peerGoal: 3},
		{name: "clone-indexed", title: "Clone with three secondary indexes",
			data: dataset{documents: million.documents, indexes: threeIndexes}, peerGoal: 2},
		{name: "clone-small", title: "Clone of small indexed collections, in collections a second",
			data:          dataset{collections: n(300), documents: 100 * n(300), indexes: threeIndexes[:1]},
			perCollection: true, peerGoal: 2},
		{name: "clone", title: "Clone with no indexes", data: million, peerGoal: 1.5},
		{name: "delay", title: "Median delay of a single write", backlog: inserts(n(100)), method: (*stage).delay, peerGoal: 5},
		{name: "delay-verifying", title: "Delay of a single write beside a periodic verify",
			data: third, backlog: inserts(n(300)), method: (*stage).delayBesideVerify},
		{name: "16mb", title: "Backlog of 16 MB inserts", data: dataset{bytes: largestDocument}, backlog: inserts(n(30)), goal: goal{peakMB: 256}},
		{name: "clone-16mb", title: "Clone of 16 MB documents", data: dataset{documents: n(30), bytes: largestDocument}, goal: goal{peakMB: 256}},
		{name: "idle", title: "An invocation with nothing to do", data: few, method: (*stage).idle, goal: goal{within: 150 * time.Millisecond}},
		{name: "idle-10k", title: "The same, with a collection for each document",
			data: dataset{collections: n(10_000), documents: n(10_000), options: clustered}, method: (*stage).idle, goal: goal{within: 500 * time.Millisecond}},
		{name: "short-runs", title: "Two-second invocations back to back, on the mixed backlog",
			data: third, backlog: mixed(2*backlog, third.documents), method: (*stage).shortRuns, goal: goal{speed: 0.8}},
		{name: "short-clone", title: "The same, on the clone", data: million, method: (*stage).shortRuns, goal: goal{speed: 0.8}},
		{name: "verify", title: "Verify against the clone", data: million, method: (*stage).verify, goal: goal{speed: 2}},
		{name: "handover", title: "From the old ACTIVE's stop to the new one's first commit", method: (*stage).handoverInStream},
		{name: "handover-clone", title: "The same, during the clone", data: million, method: (*stage).handoverInClone},
	}
}

func variedBenchmarks(n scaler) []benchmark {
	far := proxy.Shape{RoundTrip: 20 * time.Millisecond}
	mixedOn := func(b benchmark, count int) benchmark {
		b.data.documents = n(count / 3)
		b.backlog = mixed(n(count), b.data.documents)
		return b
	}
	transactions := mixedOn(benchmark{name: "transactions", title: "Mixed, in transactions of three"}, 30_000)
	transactions.backlog = transactions.backlog.inTransactionsOf(3)
	schema := mixedOn(benchmark{name: "schema", title: "Mixed, with schema changes after every 500 writes"}, 50_000)
	schema.backlog = schema.backlog.withSchemaChangeEvery(500)
	clone := dataset{documents: n(300_000)}
	return []benchmark{
		mixedOn(benchmark{name: "5kb", title: "Mixed, 5 KB documents", data: dataset{bytes: 5000}}, 60_000),
		mixedOn(benchmark{name: "100kb", title: "Mixed, 100 KB documents", data: dataset{bytes: 100_000}}, 4500),
		{name: "clone-5kb", title: "Clone of 5 KB documents", data: dataset{documents: n(80_000), bytes: 5000}},
		{name: "clone-100kb", title: "Clone of 100 KB documents", data: dataset{documents: n(4000), bytes: 100_000}},
		mixedOn(benchmark{name: "objectid", title: "Mixed, ObjectId ids", data: dataset{id: objectID}}, 150_000),
		mixedOn(benchmark{name: "uuid", title: "Mixed, UUID ids", data: dataset{id: uuidID}}, 150_000),
		mixedOn(benchmark{name: "string", title: "Mixed, string ids", data: dataset{id: stringID}}, 150_000),
		{name: "clone-uuid", title: "Clone with UUID ids", data: dataset{documents: clone.documents, id: uuidID}},
		{name: "arrays", title: "Updates to one element of an array of 2,000",
			data: dataset{documents: n(2000), arrayLength: 2000}, backlog: arrayUpdates(n(20_000))},
		transactions,
		mixedOn(benchmark{name: "unique", title: "Mixed, with a unique index", data: dataset{indexes: uniqueIndex}}, 150_000),
		mixedOn(benchmark{name: "collections", title: "Mixed, over a hundred collections", data: dataset{collections: 100}}, 150_000),
		schema,
		{name: "filter", title: "Inserts to a hundred collections, of which one is selected",
			data: dataset{collections: 100}, backlog: inserts(n(300_000)), selected: database + "." + collectionName(99)},
		{name: "capped", title: "Inserts to a capped collection", data: dataset{options: capped}, backlog: inserts(n(100_000))},
		{name: "timeseries", title: "Inserts to a time series", data: dataset{options: timeSeries}, backlog: inserts(n(100_000)), beyondPeer: true},
		mixedOn(benchmark{name: "sharded", title: "Mixed, two shards a side", data: dataset{shards: 2}, peerGoal: 1}, 100_000),
		{name: "clone-sharded", title: "Clone, two shards a side", data: dataset{documents: clone.documents, shards: 2}, peerGoal: 1},
		mixedOn(benchmark{name: "far-source", title: "Mixed, 20 ms from the source", sourceLink: far}, 150_000),
		mixedOn(benchmark{name: "far-target", title: "Mixed, 20 ms from the target", targetLink: far}, 30_000),
		mixedOn(benchmark{name: "far-collections", title: "Mixed, over a hundred collections, 20 ms from the target",
			data: dataset{collections: 100}, targetLink: far}, 60_000),
		{name: "clone-far-source", title: "Clone, 20 ms from the source", data: clone, sourceLink: far},
		{name: "clone-far-target", title: "Clone, 20 ms from the target", data: clone, targetLink: far},
		{name: "small-cache", title: "One update to each document, in random order, with 2 GB of cache",
			data: clone, backlog: updates(clone.documents, clone.documents), cacheGB: 2, peerGoal: 2},
		{name: "small-cache-deletes", title: "Deletes in random order, with 2 GB of cache",
			data: clone, backlog: shuffledDeletes(clone.documents), cacheGB: 2, peerGoal: 2.5},
		{name: "clone-uneven", title: "Clone of small documents, then a few of 125 KB",
			data: dataset{documents: n(60_000), largeAtEnd: n(1200)}},
		{name: "clone-string", title: "Clone with string ids", data: dataset{documents: clone.documents, id: stringID}},
		{name: "clone-capped", title: "Clone of a capped collection", data: dataset{documents: clone.documents, options: capped}},
		// pcsm copies whole buckets, so reading or writing the measurements is no limit to compare with.
		{name: "clone-timeseries", title: "Clone of a time series",
			data: dataset{documents: clone.documents, options: timeSeries}, method: (*stage).alone, goal: memoryGoal},
		mixedOn(benchmark{name: "one-core", title: "Mixed, with pcsm on one core", method: (*stage).oneCore}, 150_000),
		{name: "clone-one-core", title: "Clone, with pcsm on one core", data: clone, method: (*stage).oneCore},
		{name: "commands-small", title: "Status, verify and finalize, on many small collections",
			data: dataset{collections: n(2000), documents: 20 * n(2000)}, method: (*stage).commands},
		{name: "commands", title: "Status, verify and finalize, on a hundred collections with a unique index",
			data: dataset{collections: n(100), documents: clone.documents, indexes: uniqueIndex}, method: (*stage).commands},
	}
}

// tenfoldBenchmarks bound the caches, which at this size would take all of the machine's memory.
func tenfoldBenchmarks(n scaler) (all []benchmark) {
	for _, times := range []int{1, 10} {
		suffix := fmt.Sprintf("-x%d", times)
		all = append(all,
			benchmark{name: "inserts" + suffix, title: "Backlog of inserts", backlog: inserts(times * n(300_000))},
			benchmark{name: "clone" + suffix, title: "Clone with no indexes", data: dataset{documents: times * n(1_000_000)}})
	}
	for at := range all {
		all[at].method, all[at].cacheGB, all[at].goal = (*stage).alone, 2, memoryGoal
	}
	return all
}
