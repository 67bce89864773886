package integration

import (
	"context"
	"strings"
	"testing"

	"pcsm/integration/cluster"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// schemaCase is a database's history in two parts. $db in a command stands for the database's name.
type schemaCase struct{ first, then []string }

const (
	fillC   = `{"insert": "c", "documents": [{"_id": 1, "a": 1, "s": "one"}, {"_id": 2, "a": 2, "s": "two"}]}`
	fillD   = `{"insert": "d", "documents": [{"_id": 1, "other": true}, {"_id": 7}]}`
	changeC = `{"update": "c", "updates": [{"q": {}, "u": {"$inc": {"a": 10}}, "multi": true}]}`
	indexA  = `{"createIndexes": "c", "indexes": [{"name": "a", "key": {"a": 1}}]}`
	viewOfC = `{"create": "v", "viewOn": "c", "pipeline": [{"$match": {"a": {"$gt": 1}}}], "collation": {"locale": "fr"}}`

	everyIndexType = `{"createIndexes": "c", "indexes": [
		{"name": "compound", "key": {"z": -1, "a": 1}},
		{"name": "unique", "key": {"a": 1}, "unique": true},
		{"name": "sparse", "key": {"b": 1}, "sparse": true},
		{"name": "partial", "key": {"p": 1}, "partialFilterExpression": {"a": {"$gt": 1}}},
		{"name": "ttl", "key": {"at": 1}, "expireAfterSeconds": 3600},
		{"name": "hidden", "key": {"h": 1}, "hidden": true},
		{"name": "hashed", "key": {"s": "hashed"}},
		{"name": "collated", "key": {"s": 1}, "collation": {"locale": "de", "strength": 1}},
		{"name": "wildcard", "key": {"$**": 1}, "wildcardProjection": {"w": 1}},
		{"name": "text", "key": {"s": "text", "t": "text"}, "weights": {"s": 5}, "default_language": "french"},
		{"name": "flat", "key": {"xy": "2d"}, "bits": 20, "min": -500, "max": 500},
		{"name": "sphere", "key": {"place": "2dsphere"}}]}`
)

func renameCommand(from, to string) string {
	return `{"renameCollection": "$db.` + from + `", "to": "$db.` + to + `", "dropTarget": true}`
}

var schemaCases = map[string]schemaCase{
	"create_empty":  {nil, []string{`{"create": "c"}`}},
	"drop":          {[]string{fillC, fillD}, []string{changeC, `{"drop": "c"}`}},
	"drop_recreate": {[]string{fillC, indexA}, []string{`{"drop": "c"}`, fillC, changeC}},
	"drop_database": {[]string{fillC, fillD, viewOfC}, []string{changeC, `{"dropDatabase": 1}`, fillC}},
	"rename":        {[]string{fillC, indexA}, []string{changeC, renameCommand("c", "d"), fillC}},
	"rename_over":   {[]string{fillC, fillD}, []string{renameCommand("d", "c"), changeC}},
	"rename_swap":   {[]string{fillC, fillD}, []string{renameCommand("c", "e"), renameCommand("d", "c"), renameCommand("e", "d"), changeC}},
	"index_types":   {[]string{fillC}, []string{everyIndexType, changeC}},
	"index_redefined": {[]string{fillC, indexA}, []string{
		`{"dropIndexes": "c", "index": "a"}`,
		`{"createIndexes": "c", "indexes": [{"name": "a", "key": {"s": -1}}]}`,
	}},
	"index_made_unique": {[]string{fillC, indexA}, []string{
		`{"collMod": "c", "index": {"name": "a", "prepareUnique": true}}`,
		`{"collMod": "c", "index": {"name": "a", "unique": true}}`,
	}},
	"index_hidden_and_ttl": {
		[]string{`{"createIndexes": "c", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}]}`},
		[]string{
			`{"collMod": "c", "index": {"keyPattern": {"at": 1}, "expireAfterSeconds": 120}}`,
			`{"collMod": "c", "index": {"name": "at", "hidden": true}}`,
		},
	},
	"validator": {
		[]string{`{"create": "c", "validator": {"$jsonSchema": {"required": ["a"]}}, "validationAction": "error"}`, fillC},
		[]string{`{"collMod": "c", "validator": {"a": {"$gt": 100}}, "validationLevel": "moderate"}`, changeC},
	},
	"collation": {
		[]string{`{"create": "c", "collation": {"locale": "en", "strength": 2}}`, `{"insert": "c", "documents": [{"_id": "a"}, {"_id": "B"}]}`},
		[]string{indexA, `{"createIndexes": "c", "indexes": [{"name": "s", "key": {"s": 1}, "collation": {"locale": "simple"}}]}`, changeC},
	},
	"images":       {[]string{fillC}, []string{`{"collMod": "c", "changeStreamPreAndPostImages": {"enabled": true}}`, changeC}},
	"view_changed": {[]string{fillC, viewOfC}, []string{`{"collMod": "v", "viewOn": "d", "pipeline": [{"$limit": 1}]}`, `{"create": "w", "viewOn": "c"}`}},
	"view_dropped": {[]string{viewOfC}, []string{`{"drop": "v"}`, `{"insert": "v", "documents": [{"_id": 1}]}`}},
}

func (p *pair) playSchemaCases(part func(schemaCase) []string) {
	p.t.Helper()
	for database, c := range schemaCases {
		for _, command := range part(c) {
			command = strings.ReplaceAll(command, "$db", database)
			if strings.HasPrefix(command, `{"renameCollection"`) {
				p.source.do("admin", command)
			} else {
				p.source.do(database, command)
			}
		}
	}
}

func firstPart(c schemaCase) []string  { return c.first }
func secondPart(c schemaCase) []string { return c.then }

func TestSchemaChangesArriveInEveryPhase(t *testing.T) {
	begin := func(p *pair) { p.catchUp() }
	first := func(p *pair) { p.playSchemaCases(firstPart) }
	second := func(p *pair) { p.playSchemaCases(secondPart) }
	// This leaves the catalog listed and the clone unfinished.
	beginSlowly := func(p *pair) {
		p.await("the replication has begun", func() bool { return p.shortRun("--max-rate=1").Status.State == "running" })
	}
	for name, steps := range map[string][]func(*pair){
		"before the clone": {first, second},
		"during the clone": {first, beginSlowly, second},
		"after the clone":  {first, begin, second},
		"in one backlog":   {begin, first, second},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insert("other.c", `{"_id": 1}`)
			for _, step := range steps {
				step(p)
			}

			p.catchUp()
			p.requireCopy()
			p.run("finalize")
			p.requireFinalCopy()
		})
	}
}

func TestATransactionThatCreatesACollectionArrivesAndAnAbortedOneDoesNot(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	session, err := p.source.Client.StartSession()
	require.NoError(t, err)
	defer session.EndSession(t.Context())
	inTransaction := mongo.NewSessionContext(t.Context(), session)

	for namespace, end := range map[string]func(context.Context) error{
		"db.committed": session.CommitTransaction, "db.aborted": session.AbortTransaction,
	} {
		require.NoError(t, session.StartTransaction())
		for _, written := range []string{"db.c", namespace} {
			_, err := p.source.collection(written).InsertOne(inTransaction, bson.M{"_id": namespace})
			require.NoError(t, err)
		}
		require.NoError(t, end(t.Context()))
	}

	p.catchUp()
	p.requireCopy()
	require.EqualValues(t, 1, p.target.count("db.committed", `{}`))
}

func TestViewsGoWhenTheirStoreIsDropped(t *testing.T) {
	// 6.0 sends no event for it.
	p := newOwnPair(t, cluster.Options{Version: "6.0"}, cluster.Options{})
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.do("db", `{"create": "view", "viewOn": "c", "pipeline": []}`)
	p.catchUp()
	p.source.do("db", `{"drop": "system.views"}`)

	p.catchUp()

	p.requireCopy()
}
