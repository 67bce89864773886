package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/proxy"
	"pcsm/integration/workload"
)

const tenant42 = `--where=db.c={"tenant": 42}`

// queriesOf turns queries by namespace into the option of a comparison.
func queriesOf(t *testing.T, queries map[string]string) func(string) bson.D {
	return func(namespace string) bson.D {
		if queries[namespace] == "" {
			return nil
		}
		return document(t, queries[namespace])
	}
}

func (p *pair) ofTenant42() compare.Options {
	return compare.Options{Where: queriesOf(p.t, map[string]string{"db.c": `{"tenant": 42}`})}
}

// insertTenants gives each of a hundred tenants as many documents. Those of other tenants than 42 have a secret.
func (s side) insertTenants(first, count int) {
	s.t.Helper()
	docs := make([]bson.D, count)
	for n := range docs {
		id := first + n
		docs[n] = bson.D{{Key: "_id", Value: id}, {Key: "tenant", Value: id % 100}, {Key: "pad", Value: deltaPadding[:400]}}
		if id%100 != 42 {
			docs[n] = append(docs[n], bson.E{Key: "note", Value: "secret"})
		}
	}
	_, err := s.collection("db.c").InsertMany(s.t.Context(), docs)
	require.NoError(s.t, err)
}

// Each query has a collection of its name, which gets every document, and then every change.
var queryCases = map[string]string{
	"nested":   `{"a.b": {"$gte": 1}}`,
	"array":    `{"items.sku": "x"}`,
	"position": `{"tags.1": "x"}`,
	"element":  `{"items": {"$elemMatch": {"sku": "x", "n": {"$gt": 1}}}}`,
	"size":     `{"tags": {"$size": 2}}`,
	"missing":  `{"a.b": null}`,
	"negated":  `{"$nor": [{"name": {"$regex": "^A", "$options": "i"}}, {"a": {"$type": "array"}}], "$comment": "c"}`,
	"whole":    `{"a": {"b": 1}}`,
	"expr":     `{"$expr": {"$gt": [{"$size": {"$ifNull": ["$tags", []]}}, {"$ifNull": ["$$ROOT.least", {"$literal": 1}]}]}}`,
	"schema":   `{"$jsonSchema": {"required": ["a"], "properties": {"name": {"enum": ["acme"]}}}}`,
	"typed":    `{"at": {"$gt": {"$date": "2020-01-01T00:00:00Z"}}}`,
	"collated": `{"name": "ACME"}`,
}

var (
	queriedDocuments = []string{
		`"name": "acme", "a": {"b": 1}, "tags": ["y", "x"], "items": [{"sku": "x", "n": 2}], "at": {"$date": "2021-01-01T00:00:00Z"}`,
		`"name": "other", "a": {"b": 0, "c": "$pad"}, "tags": ["x"], "items": [{"sku": "y", "n": 2, "more": "$pad"}], "least": 0`,
		`"tags": [], "items": []`,
	}
	queriedChanges = []string{
		`{"$set": {"a.b": 1, "name": "Acme", "at": {"$date": "2022-01-01T00:00:00Z"}}}`, `{"$unset": {"a": 1, "name": 1, "at": 1, "least": 1}}`,
		`{"$push": {"tags": "x"}}`, `{"$pop": {"tags": -1}}`, `{"$set": {"items.0.sku": "x"}}`, `{"$set": {"items.0.sku": "z"}}`, `{"$set": {"unrelated": 1}}`,
		`{` + queriedDocuments[0] + `}`, `{"name": "replaced"}`,
	}
)

// playQueried inserts a document of each kind for each change. With change, it changes those of an earlier call.
func (s side) playQueried(collection, round string, change bool) {
	s.t.Helper()
	var documents, updates []string
	for d, fields := range queriedDocuments {
		for c, update := range queriedChanges {
			id := fmt.Sprintf(`"_id": "%s %d %d"`, round, d, c)
			documents, updates = append(documents, `{`+id+`, "pad": "$pad", `+fields+`}`), append(updates, `{"q": {`+id+`}, "u": `+update+`}`)
		}
	}
	if change {
		s.play("db", fmt.Sprintf(`{"update": %q, "updates": [%s]}`, collection, strings.Join(updates, ",")))
	} else {
		s.play("db", fmt.Sprintf(`{"insert": %q, "documents": [%s]}`, collection, strings.Join(documents, ",")))
	}
}

func followsEveryKindOfQuery(p *pair) {
	p.source.do("db", `{"create": "collated", "collation": {"locale": "en", "strength": 2}}`)
	var flags []string
	byNamespace := map[string]string{}
	for name, query := range queryCases {
		p.source.playQueried(name, "cloned", false)
		flags, byNamespace["db."+name] = append(flags, "--where=db."+name+" = "+query), query
	}
	filtered := compare.Options{Where: queriesOf(p.t, byNamespace)}
	p.settle(flags...)
	p.requireVerified(filtered)

	for name := range queryCases {
		p.source.playQueried(name, "streamed", false)
		p.source.playQueried(name, "folded", false)
		p.source.playQueried(name, "folded", true)
	}
	p.settle()
	p.requireVerified(filtered)
	for name := range queryCases {
		p.source.playQueried(name, "cloned", true)
		p.source.playQueried(name, "streamed", true)
	}
	p.settle(flags...)

	p.requireVerified(filtered)
	for name := range queryCases {
		copied := p.target.count("db."+name, `{}`)
		assert.True(p.t, copied > 0 && copied < p.source.count("db."+name, `{}`), name)
	}
}

func TestDocumentsEnterAndLeaveByEveryKindOfQuery(t *testing.T) { followsEveryKindOfQuery(newPair(t)) }

func TestOneTenantInAHundredMovesAboutAHundredthAndNothingOfTheOthers(t *testing.T) {
	p := newPair(t)
	const count, allBytes = 40_000, 40_000 * 450
	p.source.insertTenants(0, count)
	link, uri := p.source.behind(proxy.Shape{}, p.pcsm.Source)
	p = p.withURIs(uri+"&compressors=none", p.pcsm.Target)
	began := p.target.now()

	p.catchUp(tenant42)
	assert.Less(t, link.Received.Swap(0), int64(allBytes/30), "the clone")
	p.source.insertTenants(count, count)
	p.catchUp()
	assert.Less(t, link.Received.Swap(0), int64(allBytes/6), "the inserts, each of which is an event of twice its size")

	p.source.play("db", updateID("1", `{"tenant": 1, "note": "secret"}`), updateID("2", `{"$set": {"note": "more secret"}}`), updateID("42", `{"$set": {"tenant": 1, "note": "secret"}}`),
		aggregateC(`{"$out": "c"}`))
	p.catchUp()
	p.requireVerified(p.ofTenant42())
	assert.NotContains(t, fmt.Sprint(p.target.writesSince(began, `^db\.`)), "secret")
}

func TestDocumentsEnterFromABacklogThatIsOlderThanAnySnapshot(t *testing.T) {
	p := newPair(t)
	p.source.insertTenants(0, 3000)
	p.catchUp(tenant42)
	p.source.setParameter("minSnapshotHistoryWindowInSeconds", 1)
	p.source.do("db", `{"update": "c", "updates": [{"q": {"tenant": {"$lt": 50}}, "u": {"$inc": {"tenant": 1}}, "multi": true}]}`,
		`{"update": "c", "updates": [{"q": {}, "u": {"$inc": {"n": 1}}, "multi": true}]}`)
	changed := p.source.now()
	p.await("that time has no snapshot", func() bool {
		p.source.insert("db.c", `{}`)
		find := fmt.Sprintf(`{"find": "c", "limit": 1, "readConcern": {"level": "snapshot", "atClusterTime": {"$timestamp": {"t": %d, "i": %d}}}}`, changed.T, changed.I)
		return !p.source.attempt(t.Context(), "db", find)
	})
	p.source.setParameter("minSnapshotHistoryWindowInSeconds", 300)

	p.letGo(p.stopAt(stage{command: "insert", namespace: "db.c"}, syscall.SIGKILL, "once", "--until-caught-up"), syscall.SIGKILL)
	p.catchUp()

	p.requireVerified(p.ofTenant42())
	assert.EqualValues(t, 30, p.target.count("db.c", `{"n": 1}`))
}

func TestAFilteredCopyIsExactUnderWritesAndKills(t *testing.T) {
	p := newPair(t)
	const query = `{"count": {"$mod": [2, 0]}}`
	stop := p.keepWriting(p.load(workload.Workload{Documents: 2000}))
	p.run("start", "--where=shop.items="+query)

	for range 4 {
		victim := p.launchActive("the same", "--max-rate=1000")
		applied := p.status().EventsApplied
		p.await("it has worked", func() bool { return p.status().EventsApplied > applied })
		victim.Kill()
	}
	p.run("verify", "--instance-id=the same")
	stop()

	p.run("finalize")
	require.NoError(t, p.compare(compare.Options{Where: queriesOf(t, map[string]string{"shop.items": query})}))
}

func TestAQueryThatCannotBeKeptExactIsRefused(t *testing.T) {
	p := newPair(t)
	p.source.play("db", createSeries(""), measure(0, 9), `{"create": "capped", "capped": true, "size": 4096}`, `{"create": "plain"}`)
	p.refusesUntouched([]string{"db.capped", "capped collection"}, "once", `--where=db.capped={"a": 1}`)
	p.refusesUntouched([]string{"db.c", "metaField"}, "once", `--where=db.c={"sensor.id": 1, "value": 1}`)
	p.refusesUntouched([]string{"$nope"}, "once", `--where=db.plain={"a": {"$nope": 1}}`)
	p.refusesUntouched([]string{`"db.typo" matches nothing`}, "once", `--where=db.typo={"a": 1}`)
	p.refusesUntouched([]string{"--delay of at most 4m"}, "once", `--where=db.plain={"a": 1}`, "--delay=1h")
	assert.Contains(t, p.exits(invoke.ExitUsage, "once", `--where=db.plain={"$out": "x"}`).Stderr, "no operator of a query")

	series := map[string]string{"db.c": `{"sensor.id": {"$in": [1, 7]}}`}
	p.catchUp("--where=db.c="+series["db.c"], `--where=db.pl*={"a": 1}`)
	p.source.play("db", measure(9, 9), `{"update": "c", "updates": [{"q": {"sensor.id": 1}, "u": {"$set": {"sensor.id": 5}}, "multi": true}]}`,
		`{"update": "c", "updates": [{"q": {"sensor.id": 2}, "u": {"$set": {"sensor.id": 7}}, "multi": true}]}`)
	p.catchUp()
	p.requireVerified(compare.Options{Where: queriesOf(t, series)})
	assert.EqualValues(t, 6, p.target.count("db.c", `{}`))

	p.refuses([]string{"--delay of at most 4m"}, "amend", "--delay=5m")
	p.source.do("db", `{"create": "plog", "capped": true, "size": 4096}`)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "capped collection")
	p.goOnWithout("db.plog")
}

// movesATenantOutAndBack keeps the old cluster in use by the other tenants all the while.
func movesATenantOutAndBack(p *pair) {
	p.source.insertTenants(0, 300)
	p.source.play("db", updateID("42", `{"$set": {"u": 1}}`), updateID("142", `{"$set": {"u": 2}}`),
		indexC(`{"key": {"tenant": 1, "u": 1}, "name": "u", "unique": true, "partialFilterExpression": {"u": {"$gt": 0}}}`))
	indexes := p.source.indexSpecs("db.c")
	p.settle(`--where=db.c*={"tenant": 42}`)
	writeAs := func(tenant int) (stop func()) {
		writing := make(chan struct{})
		var writer sync.WaitGroup
		writer.Go(func() {
			for tick := time.Tick(20 * time.Millisecond); ; {
				select {
				case <-writing:
					return
				case <-tick:
					_, err := p.source.collection("db.c").UpdateOne(p.t.Context(), bson.M{"_id": tenant, "tenant": tenant}, bson.M{"$inc": bson.M{"n": 1}})
					assert.NoError(p.t, err)
				}
			}
		})
		return func() { close(writing); writer.Wait() }
	}
	defer writeAs(7)()
	stop := writeAs(42)
	result := p.wait(p.start("cutover"))
	stop()
	assert.Contains(p.t, result.Stderr, "db.c is still being written")

	p.run("cutover")
	assert.False(p.t, p.source.isBlocked())
	assert.Nil(p.t, p.status().SourceWrites)
	back := p.turned()
	// Two values of a unique key change places, one document leaves, and another has the _id of another tenant's.
	back.source.play("db", updateID("42", `{"$set": {"u": 3}}`), updateID("142", `{"$set": {"u": 1}}`), updateID("42", `{"$set": {"u": 2}}`),
		`{"insert": "c", "documents": [{"_id": 5, "tenant": 5}, {"_id": 1042, "tenant": 42}]}`, updateID("5", `{"$set": {"n": 1}}`), deleteID("5"))
	back.source.updateOne("db", `{"updateOne": "c", "q": {"_id": 242, "tenant": 42}, "u": {"$set": {"tenant": 43}}}`)
	assert.Contains(p.t, back.exits(invoke.ExitNeedsPerson, "start", "--drop-existing", "--force").Stderr, "--where left out")

	back.run("start")
	back.settle()
	back.run("repair", "--drop-existing")
	back.run("verify")

	assert.Equal(p.t, back.source.find("db.c", bson.M{"tenant": 42}), back.target.find("db.c", bson.M{"tenant": 42}))
	assert.EqualValues(p.t, 297, back.target.count("db.c", `{"note": "secret"}`))
	assert.Equal(p.t, indexes, back.target.indexSpecs("db.c"), "the other tenants keep their unique index")
	assert.Equal(p.t, []string{"db.c 242"}, back.target.savedIDs(), "what has left the query")

	// Both clusters make one collection, and then hand out one _id.
	back.target.play("db", `{"insert": "c2", "documents": [{"_id": 1, "tenant": 7}]}`)
	back.source.play("db", `{"insert": "c2", "documents": [{"_id": 2, "tenant": 42}]}`)
	back.settle()
	assert.Equal(p.t, []string{"1", "2"}, back.target.ids("db.c2"))
	back.source.insert("db.c2", `{"_id": 1, "tenant": 42}`)
	assert.Contains(p.t, back.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "--where leaves out")
	assert.EqualValues(p.t, 1, back.target.count("db.c2", `{"tenant": 7}`))
	back.goOnWithout("db.c2")

	back.source.do("db", `{"drop": "c"}`)
	assert.Contains(p.t, back.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "does not drop")
	back.exits(invoke.ExitNeedsPerson, "repair", "--drop-existing", "--force")
	assert.EqualValues(p.t, 297, back.target.count("db.c", `{"note": "secret"}`))
}

func TestTheWayBackNeverTouchesWhatWasFilteredOut(t *testing.T) {
	movesATenantOutAndBack(newReversiblePair(t))
}

func TestDocumentsEnterWhileTheirCollectionIsStillBeingCloned(t *testing.T) {
	p := newPair(t)
	p.source.insertTenants(0, 3000)
	const query = `{"tenant": {"$lt": 50}}`
	slow := p.launchActive("slow", "--where=db.c="+query, "--max-rate=20")
	p.await("the clone is under way", func() bool { return slices.Equal(p.status().UnderWay, []string{"db.c"}) })
	slow.Kill()
	p.source.play("db", updateID("2999", `{"$set": {"tenant": 1}}`), updateID("99", `{"$set": {"tenant": 1}}`))

	slow = p.launchActive("slow", "--max-rate=20")
	p.await("both have entered", func() bool { return p.target.count("db.c", `{"_id": {"$in": [99, 2999]}}`) == 2 })
	assert.False(t, p.status().InitialSync.CloneCompleted)
	slow.Kill()

	p.catchUp("--instance-id=slow")
	p.requireVerified(compare.Options{Where: queriesOf(t, map[string]string{"db.c": query})})
}

func TestTheWayBackRestoresWhatExpiredOnTheOldClusterBeforeItWasProlonged(t *testing.T) {
	p := newReversiblePair(t)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "tenant": 42}]}`, indexC(`{"key": {"until": 1}, "name": "until", "expireAfterSeconds": 0}`))
	p.settle(tenant42)
	p.run("cutover")
	back := p.turned()
	back.run("start")
	back.settle()

	back.target.play("db", deleteID("1")) // As its TTL monitor would.
	back.source.play("db", updateID("1", `{"$set": {"until": {"$date": "2100-01-01T00:00:00Z"}}}`))
	back.catchUp()

	assert.Equal(t, back.source.find("db.c", bson.M{}), back.target.find("db.c", bson.M{}))
}

func TestWithinOneClusterNoWayBackReplacesWhatWasFilteredOut(t *testing.T) {
	p := newPair(t)
	p.source.insertTenants(0, 100)
	p = p.withURIs(p.pcsm.Source, p.pcsm.Source)
	p.catchUp("--include-namespaces=db", "--rename=db=own", tenant42)
	p.run("finalize")

	for _, way := range []string{"--keep-existing", "--drop-existing"} {
		p.refuses([]string{"db.c has the documents that --where left out"}, "start", "--include-namespaces=own", "--rename=own=db", way)
	}
}
