package integration

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func aggregateC(stages string) string {
	return `{"aggregate": "c", "pipeline": [` + stages + `], "cursor": {}}`
}

func indexC(specs string) string { return `{"createIndexes": "c", "indexes": [` + specs + `]}` }

func renameAway(from, suffix, to string) string {
	return `{"renameCollection": "$db.` + from + `", "to": "$db` + suffix + `.` + to + `", "dropTarget": true}`
}

const (
	uniqueA = `{"name": "unique", "key": {"a": 1}, "unique": true}`
	plainA  = `{"name": "plain", "key": {"a": 1}}`
)

var collectionCases = map[string]schemaCase{
	"clustered_ttl": {
		[]string{`{"create": "c", "clusteredIndex": {"key": {"_id": 1}, "unique": true, "name": "named"}, "expireAfterSeconds": 3600}`, fillC, indexA},
		[]string{changeC, `{"collMod": "c", "expireAfterSeconds": 7200}`},
	},
	"clustered_ttl_off": {
		[]string{`{"create": "c", "clusteredIndex": {"key": {"_id": 1}, "unique": true}, "expireAfterSeconds": 3600}`},
		[]string{fillC, `{"collMod": "c", "expireAfterSeconds": "off"}`},
	},
	"out": {[]string{fillC, fillD}, []string{
		aggregateC(`{"$out": "d"}`), `{"createIndexes": "d", "indexes": [` + uniqueA + `]}`, changeC, aggregateC(`{"$out": "d"}`),
		`{"insert": "d", "documents": [{"_id": 3}]}`, aggregateC(`{"$set": {"b": 1}}, {"$out": "c"}`), changeC,
	}},
	"merge": {[]string{fillC, fillD}, []string{
		aggregateC(`{"$merge": "d"}`), aggregateC(`{"$merge": {"into": "d", "whenMatched": [{"$set": {"z": "$$new.a"}}, {"$unset": "other"}]}}`),
	}},
	"rename_away":    {[]string{fillC, indexA}, []string{changeC, renameAway("c", "_2", "c"), fillC, renameAway("c", "_2", "c"), fillC}},
	"double_dropped": {[]string{fillC, indexC(plainA), indexC(uniqueA)}, []string{`{"dropIndexes": "c", "index": "plain"}`}},
	"unique_partial": {[]string{fillC, fillD}, []string{indexC(
		`{"name": "p", "key": {"a": 1}, "unique": true, "partialFilterExpression": {"a": {"$gt": 1}}, "expireAfterSeconds": 60, "hidden": true},
		{"name": "s", "key": {"s": 1}, "unique": true, "sparse": true, "collation": {"locale": "fr"}}, {"name": "w", "key": {"w.$**": 1}}`),
	}},
	// The later document is one that the earlier index would refuse.
	"index_outgrown": {[]string{fillC, indexC(`{"name": "two", "key": {"x": 1, "y": 1}}`)}, []string{
		`{"dropIndexes": "c", "index": "*"}`, `{"insert": "c", "documents": [{"_id": 3, "x": [1], "y": [1]}]}`,
	}},
	"index_made_possible": {[]string{`{"insert": "c", "documents": [{"_id": 3, "x": [1], "y": [1]}, {"_id": 4}]}`}, []string{
		deleteID("3"), indexC(`{"name": "two", "key": {"x": 1, "y": 1}}`),
	}},
	"dropped_with_views": {
		[]string{fillC, viewOfC, `{"create": "w", "viewOn": "c"}`, `{"create": "t", "timeseries": {"timeField": "at"}}`},
		[]string{`{"dropDatabase": 1}`, `{"create": "c", "viewOn": "v"}`, `{"insert": "v", "documents": [{"_id": 1}]}`},
	},
	"old_style": {
		[]string{`{"create": "c", "storageEngine": {"wiredTiger": {"configString": "block_compressor=zlib"}},
			"indexOptionDefaults": {"storageEngine": {"wiredTiger": {"configString": "prefix_compression=false"}}}}`, fillC},
		[]string{indexC(`{"name": "v1", "key": {"a": 2.5, "s": {"$numberLong": "-1"}}, "v": 1, "unique": 1, "background": true},
			{"name": "geo", "key": {"g": "2dsphere"}, "2dsphereIndexVersion": 2}, {"name": "ttl", "key": {"t": 1.0}, "expireAfterSeconds": 1e3}`)},
	},
	"odd_names": {[]string{`{"insert": "a.b c/é*", "documents": [{"_id": 1}]}`}, []string{renameCommand("a.b c/é*", "tmp.agg_out."+strings.Repeat("n", 150))}},
}

func TestAwkwardCollectionsArriveInEveryPhase(t *testing.T) {
	p := newPair(t)

	p.replicateCases(collectionCases)

	p.requireVerifiedCopyThroughFinalize()
}

func TestADropOrARenameBehindABacklogOfInserts(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.first", `{"_id": 1}`)
	p.catchUp()

	for _, command := range []string{`{"drop": "c"}`, renameCommand("c", "d")} {
		p.source.insertNumbered("db.c", 0, 6000, 0)
		p.source.play("db", command)
	}
	p.source.play("db", fillC)

	p.catchUp()
	p.requireCopy()
}

func TestADatabaseThatComesBackInAnotherCaseArrives(t *testing.T) {
	p := newPair(t)
	p.source.play("Shop", fillC, viewOfC)
	p.catchUp()

	p.source.play("Shop", `{"dropDatabase": 1}`)
	p.source.play("shop", fillC)

	p.catchUp()
	p.requireCopy()
}

func TestGridFSFilesCanBeReadFromTheTarget(t *testing.T) {
	p := newPair(t)
	content := bytes.Repeat([]byte("0123456789"), 60_000)
	files := p.source.Client.Database("db").GridFSBucket()
	upload := func(name string) bson.ObjectID {
		id, err := files.UploadFromStream(t.Context(), name, bytes.NewReader(content))
		require.NoError(t, err)
		return id
	}
	upload("cloned")
	deleted := upload("deleted")
	p.catchUp()
	upload("streamed")
	require.NoError(t, files.Delete(t.Context(), deleted))

	p.catchUp()

	p.requireVerifiedCopyThroughFinalize()
	for _, name := range []string{"cloned", "streamed"} {
		download, err := p.target.Client.Database("db").GridFSBucket().OpenDownloadStreamByName(t.Context(), name)
		require.NoError(t, err)
		copied, err := io.ReadAll(download)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, copied), name)
	}
}

func TestOnlyTheSourceExpiresDocuments(t *testing.T) {
	p := newPair(t)
	p.source.do("db", indexC(`{"name": "ttl", "key": {"at": 1}, "expireAfterSeconds": 1000000000}`))
	p.source.insert("db.c", `{"_id": "old", "at": {"$date": "2020-01-01T00:00:00Z"}}`, `{"_id": "young", "at": {"$date": "2999-01-01T00:00:00Z"}}`)
	p.catchUp()

	p.source.do("db", `{"collMod": "c", "index": {"name": "ttl", "expireAfterSeconds": 1}}`)
	p.source.setParameter("ttlMonitorSleepSecs", 1)
	p.await("the source has expired a document", func() bool { return p.source.count("db.c", `{}`) == 1 })

	p.catchUp()
	p.requireVerifiedCopyThroughFinalize()
}

func TestWhatIsNotCopiedIsNamedInTheLogAndTheStatus(t *testing.T) {
	p := newPair(t)
	leaveOut := func(database string) {
		p.source.do(database, `{"insert": "system.js", "documents": [{"_id": "f", "value": {"$code": "function() {}"}}]}`,
			`{"create": "secret", "encryptedFields": {"fields": [{"path": "ssn", "bsonType": "string",
				"keyId": {"$binary": {"base64": "AAAAAAAAQACAAAAAAAAAAQ==", "subType": "04"}}}]}}`, fillC)
	}
	leaveOut("cloned")
	log := p.catchUp().Stderr
	leaveOut("streamed")
	log += p.catchUp().Stderr

	notCopied := strings.Join(p.status().NotCopied, "\n")
	for _, name := range []string{"users and roles", "search indexes", "cloned.secret", "cloned.system.js", "streamed.secret", "streamed.system.js"} {
		assert.Contains(t, log, name)
		assert.Contains(t, notCopied, name)
	}
	p.requireCopyOf("cloned.c", "streamed.c")
	p.run("verify")
}
