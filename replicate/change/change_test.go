package change

import (
	"testing"

	"pcsm/replicate/rawbson"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func raw(t testing.TB, text string) bson.Raw {
	t.Helper()
	if text == "" {
		return nil
	}
	var doc bson.Raw
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &doc), text)
	return doc
}

func raws(t testing.TB, texts []string) (docs []bson.Raw) {
	for _, text := range texts {
		docs = append(docs, raw(t, text))
	}
	return docs
}

type compaction struct {
	doc       string
	diffs     []string
	wantDoc   string
	wantDiffs []string
}

var compactions = map[string]compaction{
	"an update keeps its place, an insert goes last": {
		`{"a": 1, "b": 2, "c": 3}`, []string{`{"u": {"b": 5}, "i": {"a": 6}}`}, `{"b": 5, "c": 3, "a": 6}`, nil,
	},
	"an array is changed and extended": {
		`{"a": [1, {"b": 1}]}`, []string{`{"sa": {"a": true, "s1": {"d": {"b": false}}, "u2": 3}}`}, `{"a": [1, {}, 3]}`, nil,
	},
	"a resize, and all that follows it, is left to the server": {
		`{"a": [1, 2]}`, []string{`{"i": {"b": 1}}`, `{"sa": {"a": true, "l": 1}}`, `{"u": {"b": 2}}`},
		`{"a": [1, 2], "b": 1}`, []string{`{"sa": {"a": true, "l": 1}}`, `{"u": {"b": 2}}`},
	},
	"a diff that does not fit is left to the server": {`{"a": 1}`, []string{`{"sa": {"u": {"b": 1}}}`}, `{"a": 1}`, []string{`{"sa": {"u": {"b": 1}}}`}},
	"so is one of a name given twice":                {`{"a": 1, "a": 2}`, []string{`{"u": {"a": 3}}`}, `{"a": 1, "a": 2}`, []string{`{"u": {"a": 3}}`}},
	"a field deleted and inserted moves": {
		"", []string{`{"d": {"a": false}, "i": {"z": 1}}`, `{"i": {"a": 2}}`, `{"u": {"z": 3}}`}, "", []string{`{"i": {"z": 3, "a": 2}}`},
	},
	"a nested diff goes into the value before it": {
		"", []string{`{"u": {"a": {"b": 1}}}`, `{"sa": {"i": {"c": 2}}}`}, "", []string{`{"u": {"a": {"b": 1, "c": 2}}}`},
	},
	"array edits stay in ascending order": {
		"", []string{`{"sa": {"a": true, "u10": 1}}`, `{"sa": {"a": true, "u9": 2}}`}, "", []string{`{"sa": {"a": true, "u9": 2, "u10": 1}}`},
	},
}

func TestCompact(t *testing.T) {
	for name, c := range compactions {
		doc, diffs := Compact(raw(t, c.doc), raws(t, c.diffs))

		assert.Equal(t, raw(t, c.wantDoc), doc, name)
		assert.Equal(t, raws(t, c.wantDiffs), diffs, name)
	}
}

func TestFoldGivesEachDocumentOneOpAndKeepsTheOrderOfInserts(t *testing.T) {
	one, two, three := raw(t, `{"_id": 1}`), raw(t, `{"_id": 2}`), raw(t, `{"_id": 3}`)
	diff := raw(t, `{"i": {"a": 1}}`)

	ops := Fold([]*Event{
		{Kind: Delete, Key: one}, {Kind: Insert, Key: two, Body: two}, {Kind: Update, Key: three, Body: diff},
		{Kind: Insert, Key: one, Body: one}, {Kind: Update, Key: two, Body: diff},
	})

	assert.Equal(t, []Op{
		{Key: two, Document: raw(t, `{"_id": 2, "a": 1}`)},
		{Key: three, Existed: true, Diffs: []bson.Raw{diff}},
		{Key: one, Existed: true, Removed: true, Document: one},
	}, ops)
}

func TestKeyAfterFollowsAnIDThatChangesItsType(t *testing.T) {
	key, retyped := raw(t, `{"shard": 7, "_id": {"k": 1}}`), raw(t, `{"shard": 7, "_id": {"k": 1.0}}`)
	for body, kind := range map[string]Kind{
		`{"_id": {"k": 1.0}, "shard": 7}`: Replace, `{"u": {"_id": {"k": 1.0}}}`: Update, `{"s_id": {"u": {"k": 1.0}}}`: Update,
	} {
		assert.Equal(t, retyped, (&Event{Kind: kind, Key: key, Body: raw(t, body)}).KeyAfter(), body)
	}
	assert.Equal(t, key, (&Event{Kind: Update, Key: key, Body: raw(t, `{"sa": {"u": {"_id": 2}}}`)}).KeyAfter())
}

var sets = map[string]string{
	`{"u": {"a": 1}, "sb": {"a": true, "u2": 2, "s3": {"u": {"c": 3}}}}`: `{"$set": {"a": 1, "b.2": 2, "b.3.c": 3}}`,

	`{"i": {"a": 1}}`:             "",
	`{"d": {"a": false}}`:         "",
	`{"u": {"a.b": 1}}`:           "",
	`{"u": {"": 1}}`:              "",
	`{"s$a": {"u": {"b": 1}}}`:    "",
	`{"u": {"a": {"$b": 1}}}`:     "",
	`{"sa": {"a": true, "l": 1}}`: "",
}

func TestAppendSetTakesOnlyOverwritesOfPlainNames(t *testing.T) {
	for diff, want := range sets {
		got, ok := AppendSet([]byte("kept"), raw(t, diff))

		assert.Equal(t, want != "", ok, diff)
		assert.Equal(t, append([]byte("kept"), raw(t, want)...), got, diff)
	}
}

func TestEmptyTimestampsAreFoundAtTheTopLevelOnly(t *testing.T) {
	const empty = `{"$timestamp": {"t": 0, "i": 0}}`

	assert.True(t, HasEmptyTimestamp(raw(t, `{"a": `+empty+`}`)))
	assert.False(t, HasEmptyTimestamp(raw(t, `{"_id": `+empty+`, "a": {"b": `+empty+`}, "c": {"$timestamp": {"t": 0, "i": 1}}}`)))
	assert.True(t, SetsEmptyTimestamp(raw(t, `{"i": {"a": `+empty+`}}`)))
	assert.False(t, SetsEmptyTimestamp(raw(t, `{"sa": {"i": {"b": `+empty+`}}}`)))
}

const updateEvent = `{"_id": {"_data": "820000000500000002AB"}, "operationType": "update", "clusterTime": {"$timestamp": {"t": 5, "i": 2}},
	"ns": {"db": "db", "coll": "c"}, "documentKey": {"key": 7, "_id": 1}, "rawUpdateDescription": {"$v": 2, "diff": {"u": {"a": 1}}}}`

func TestParseReadsAnUpdate(t *testing.T) {
	event, err := Parse(raw(t, updateEvent))

	require.NoError(t, err)
	assert.Equal(t, Update, event.Kind)
	assert.Equal(t, "db.c", event.Namespace().String())
	assert.Equal(t, "1", rawbson.Describe(event.ID()))
	assert.Equal(t, raw(t, `{"u": {"a": 1}}`), event.Body)
	at, err := event.Token.Time()
	require.NoError(t, err)
	assert.Equal(t, event.Time, at)
}

func TestParseRefusesAnUpdateWithoutItsDiff(t *testing.T) {
	_, err := Parse(raw(t, `{"_id": {"_data": "82"}, "operationType": "update", "clusterTime": {"$timestamp": {"t": 5, "i": 2}},
		"ns": {"db": "db", "coll": "c"}, "documentKey": {"_id": 1}, "updateDescription": {}}`))

	assert.ErrorContains(t, err, "db.c")
}

func TestLanesShareConsecutiveIDsEvenly(t *testing.T) {
	const lanes, each = 4, 1000
	var counts [lanes]int
	for n := range lanes * each {
		key, err := bson.Marshal(bson.M{"_id": n})
		require.NoError(t, err)
		counts[Lane(rawbson.IDOf(key), false, lanes)]++
	}

	for _, count := range counts {
		assert.InEpsilon(t, each, count, 0.1)
	}
}
