package integration

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

const displacedDocuments = stateDatabase + "_displaced.documents"

// saved returns the documents that repairs have saved, by namespace, as the manual says to read them.
func (s side) saved() map[string][]bson.Raw {
	s.t.Helper()
	all, parts := map[string][]bson.Raw{}, map[bson.ObjectID][][]byte{}
	for _, raw := range s.find(displacedDocuments, bson.M{}) {
		var record struct {
			Namespace string
			Document  bson.Raw
			PartOf    bson.ObjectID `bson:"partOf"`
			Part      int
			Bytes     []byte
		}
		require.NoError(s.t, bson.Unmarshal(raw, &record))
		if record.Document == nil {
			require.Len(s.t, parts[record.PartOf], record.Part-1)
			parts[record.PartOf] = append(parts[record.PartOf], record.Bytes)
			record.Document = bytes.Join(parts[record.PartOf], nil)
		}
		if record.Document.Validate() == nil {
			all[record.Namespace] = append(all[record.Namespace], record.Document)
		}
	}
	return all
}

// savedIDs renders each as "namespace _id".
func (s side) savedIDs() (ids []string) {
	s.t.Helper()
	for namespace, docs := range s.saved() {
		for _, doc := range docs {
			ids = append(ids, namespace+" "+idOf(doc))
		}
	}
	slices.Sort(ids)
	return ids
}

// dryRun requires that `repair --dry-run` succeeds and writes nothing.
func (p *pair) dryRun(args ...string) invoke.Sweep {
	p.t.Helper()
	defer p.watchForWrites()()
	var answer struct{ DryRun invoke.Sweep }
	require.NoError(p.t, json.Unmarshal([]byte(p.run(append([]string{"repair", "--dry-run", "--json"}, args...)...).Stdout), &answer))
	return answer.DryRun
}

func savesWhatItReplaces(p *pair) {
	t := p.t
	p.source.insertNumbered("db.c", 0, 10, 0)
	p.source.do("db", `{"create": "capped", "capped": true, "size": 4096}`)
	p.source.insert("db.capped", `{"_id": 1}`)
	p.source.insert("db.collated", `{"_id": 1}`)
	if p.target.Config != nil {
		p.settle(`--shard-key=db.c={"_id":1}`)
		p.target.administer("db", `{"split": "$db.c", "middle": {"_id": 2}}`, moveChunk("c", `{"_id": 2}`, "$away"))
	}
	p.settle()
	p.target.play("db", deleteID("1"), updateID("2", `{"$set": {"theirs": true}}`), insertIDs(`"extra"`),
		`{"drop": "collated"}`, `{"create": "collated", "collation": {"locale": "fr"}}`)
	for _, namespace := range []string{"db.capped", "db.collated", "db.stray"} {
		p.target.insert(namespace, `{"_id": "theirs"}`)
	}
	changed := p.target.find("db.c", bson.M{"_id": 2})

	foreseen := differencesOf(p.dryRun("--drop-existing"))
	assert.Subset(t, foreseen, []string{"db.c missing 1", "db.c different 2", `db.c extra "extra"`, `db.capped extra "theirs"`, "db.collated catalog", "db.stray catalog"})
	result := p.run("repair", "--drop-existing")

	p.requireCopy()
	assert.Equal(t, []string{"db.c 2", "db.c extra", "db.capped 1", "db.capped theirs", "db.collated theirs", "db.stray theirs"}, p.target.savedIDs())
	assert.Contains(t, p.target.saved()["db.c"], changed[0])
	assert.Contains(t, result.Stdout, "6 documents that it replaced or deleted, in "+displacedDocuments)
	assert.Empty(t, p.dryRun().Differences)
	assert.Zero(t, p.sweep(invoke.ExitDone, "repair").Saved)
	p.run("reset")
	assert.Len(t, p.target.savedIDs(), 6)
}

func TestRepairSavesWhatItReplacesOrDeletes(t *testing.T) { savesWhatItReplaces(newPair(t)) }

func TestRepairSavesDocumentsThatFitInNoOther(t *testing.T) {
	p := newRoomyPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	_, err := p.target.collection("db.c").InsertOne(t.Context(), documentOfSize(t, "largest", "x", 16<<20))
	require.NoError(t, err)
	p.target.insert("db.c", `{"_id": "deepest", "a": `+nestedDeeply(178, "1")+`}`, `{"_id": "odd", "$a": {"b.c": {"$timestamp": {"t": 0, "i": 0}}}}`)
	theirs := p.target.find("db.c", bson.M{"_id": bson.M{"$ne": 1}})

	assert.EqualValues(t, 3, p.sweep(invoke.ExitDone, "repair").Saved)

	saved := p.target.saved()["db.c"]
	require.Len(t, saved, 3)
	for _, doc := range theirs {
		assert.True(t, slices.ContainsFunc(saved, func(other bson.Raw) bool { return bytes.Equal(doc, other) }), idOf(doc))
	}
}

func TestRepairSavesEachDocumentOnceThroughKills(t *testing.T) {
	p := newPair(t)
	const documents, padding = 3000, 8000
	p.source.insert("db.c", `{"_id": -1}`)
	p.catchUp()
	p.target.insertNumbered("db.c", 0, documents, padding)
	p.target.insertNumbered("db.stray", 0, documents, 0)

	for range 2 {
		before := p.target.count(displacedDocuments, `{}`)
		p.interruptWhen("more is saved", func() bool { return p.target.count(displacedDocuments, `{}`) > before }, "repair", "--drop-existing", "--max-rate=500")
	}
	assert.EqualValues(t, documents, p.target.count("db.stray", `{}`), "it goes only once all of it is saved")
	p.catchUp("--instance-id=interrupted")

	p.requireCopy()
	ids := p.target.savedIDs()
	assert.Len(t, ids, 2*documents)
	assert.Len(t, slices.Compact(ids), 2*documents)
	assert.EqualValues(t, 2*documents, p.status().Repair.Saved)
}

func TestTheStreamSavesWhatItOverwritesDuringARepair(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 3000, 0)
	p.catchUp()
	p.target.insert("db.c", `{"_id": "both", "theirs": true}`)
	p.interruptWhen("the repair has begun", func() bool {
		return p.target.count(stateDatabase+".ranges", `{"action": "repair", "planned": true}`) > 0
	}, "repair", "--max-rate=20")
	p.source.insert("db.c", `{"_id": "both"}`)

	p.catchUp("--instance-id=interrupted")

	p.requireCopy()
	assert.EqualValues(t, 1, p.target.count(displacedDocuments, `{"document.theirs": true}`))
}

func TestADryRunTakesNoWriteOnItsWayForADifference(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{Documents: 500})
	p.catchUp()
	p.write(w, 200)
	p.source.insert("shop.new", `{"_id": 1}`)
	p.source.do("shop", `{"createIndexes": "items", "indexes": [{"name": "new", "key": {"new": 1}}]}`)
	p.target.insert("shop.items", `{"_id": "extra"}`)

	assert.Equal(t, []string{`shop.items extra "extra"`}, differencesOf(p.dryRun()))
}

func TestRepairSaysWhatItCannotMend(t *testing.T) {
	// From 7.0 on, applyOps stores a document as it is given.
	p := newOwnPair(t, cluster.Options{Version: "8.0"}, cluster.Options{Version: "8.0"})
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.do("admin", `{"applyOps": [{"op": "i", "ns": "db.c", "o": {"a": 1, "_id": 2}}]}`)
	require.Equal(t, "a", p.source.find("db.c", bson.M{"_id": 2})[0].Index(0).Key())
	p.catchUp()
	p.refuses([]string{"differences"}, "finalize")
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "verify").Stdout, "not its first field")

	result := p.exits(invoke.ExitNeedsPerson, "repair")

	assert.Contains(t, result.Stderr, "could not mend 1 document")
	assert.Contains(t, strings.Join(strings.Fields(result.Stdout), " "), "Not mended db.c _id 2")
	assert.Zero(t, p.status().Repair.Different)
	p.refuses([]string{"differences"}, "finalize")

	p.source.play("db", updateID("2", `{"a": 1, "mended": true}`))
	p.run("verify")
	p.source.do("admin", `{"applyOps": [{"op": "i", "ns": "db.c", "o": {"a": 1, "_id": 3}}]}`)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "differences")
	p.source.play("db", deleteID("3"))
	p.run("verify")
	p.run("finalize")
	p.requireFinalCopy()
}

func TestRepairSavesWhatItDropsThoughTheStartHadListedIt(t *testing.T) {
	p := newPair(t)
	p.source.insert("other.c", `{"_id": 1}`)
	p.source.insert("db.c", `{"_id": "the source's"}`)
	p.target.insert("db.c", `{"_id": "theirs"}`)
	p.run("start", "--drop-existing")
	p.source.do("db", `{"drop": "c"}`)
	p.catchUp()
	// The name and the count are now as the start listed them, whether or not the first run dropped the collection.
	p.target.do("db", `{"update": "c", "updates": [{"q": {"_id": "theirs"}, "u": {"$set": {"later": true}}, "upsert": true}]}`)
	p.source.insert("db.c", `{"_id": "the source's"}`)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	p.run("repair", "--drop-existing")

	p.requireCopy()
	assert.EqualValues(t, 1, p.target.count(displacedDocuments, `{"namespace": "db.c", "document.later": true}`))
}

func TestTheStreamSavesWhatItDropsDuringARepair(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{"a drop": `{"drop": "c"}`, "a rename over it": renameCommand("d", "c")} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insertNumbered("db.c", 0, 3000, 0)
			p.source.play("db", fillD)
			p.catchUp()
			p.target.insert("db.c", `{"_id": "theirs"}`)
			p.leaveRepairUnfinished()
			require.Empty(t, p.target.savedIDs())
			p.source.play("db", command)

			p.run("repair")

			p.requireCopy()
			assert.EqualValues(t, 1, p.target.count(displacedDocuments, `{"namespace": "db.c", "document._id": "theirs"}`))
		})
	}
}

func TestTheManualsPipelineGathersTheLastSavedVersions(t *testing.T) {
	p := newPair(t)
	p.source.insert("shop.orders", `{"_id": 1}`)
	p.catchUp()
	for _, version := range []string{"first", "last"} {
		p.target.insert("shop.orders", `{"_id": 2, "version": "`+version+`"}`)
		p.run("repair")
	}

	p.target.do(stateDatabase+"_displaced", `{"aggregate": "documents", "cursor": {}, "pipeline": [
		{"$match": {"namespace": "shop.orders", "document": {"$exists": true}}},
		{"$sort": {"savedAt": 1}}, {"$replaceWith": "$document"},
		{"$merge": {"into": "orders", "whenMatched": "replace"}}]}`)

	assert.EqualValues(t, 1, p.target.count(stateDatabase+"_displaced.orders", `{"_id": 2, "version": "last"}`))
}
