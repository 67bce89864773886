package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// These tests copy what years of upgrades in place leave in a catalog.

func newPairOfVersions(t *testing.T, source, target string) *pair {
	t.Helper()
	return newOwnPair(t, cluster.Options{Version: source}, cluster.Options{Version: target})
}

func (s side) setFeatures(version string) {
	s.t.Helper()
	confirm := `, "confirm": true`
	if s.majorVersion() < 7 {
		confirm = ""
	}
	s.do("admin", `{"setFeatureCompatibilityVersion": "`+version+`"`+confirm+`}`)
}

// indexSpecs has each index but that of _id as relaxed Extended JSON, by its name.
func (s side) indexSpecs(namespace string) map[string]string {
	s.t.Helper()
	cursor, err := s.collection(namespace).Indexes().List(s.t.Context())
	require.NoError(s.t, err)
	specs := map[string]string{}
	for cursor.Next(s.t.Context()) {
		text, err := bson.MarshalExtJSON(cursor.Current, false, false)
		require.NoError(s.t, err)
		specs[cursor.Current.Lookup("name").StringValue()] = string(text)
	}
	delete(specs, "_id_")
	return specs
}

func (s side) options(namespace string) string {
	s.t.Helper()
	database, name, _ := strings.Cut(namespace, ".")
	reply := s.do(database, `{"listCollections": 1, "filter": {"name": "`+name+`"}}`)
	return s.relaxed(reply.Lookup("cursor", "firstBatch", "0").Document(), "options")
}

// requireTranslations requires that an output has one line for each list of words.
func requireTranslations(t *testing.T, lines []string, expected ...[]string) {
	t.Helper()
	for _, words := range expected {
		require.Regexp(t, strings.Join(words, ".*"), strings.Join(lines, "\n"))
	}
}

func TestOptionsThatANewerServerRefusesAreTranslated(t *testing.T) {
	p := newPairOfVersions(t, "6.0", "8.0")
	const engine = `"storageEngine": {"wiredTiger": {"configString": "block_compressor=zstd,encryption=(keyid=,name=)"}}`
	create := func(db string) {
		p.source.play(db, `{"create": "images", "recordPreImages": true}`, `{"create": "c", `+engine+`}`, `{"create": "later"}`, insertIDs("1", "2"),
			indexC(`{"key": {"a": 1}, "name": "a", "storageEngine": {"wiredTiger": {"configString": "encryption=(keyid=,name=)"}}}`),
			indexC(`{"key": {"words": "text"}, "name": "words", "expireAfterSeconds": 60}`), `{"collMod": "later", "recordPreImages": true}`)
	}
	expected := func(db string) [][]string {
		return [][]string{{db + ".images", "recordPreImages"}, {db + ".c", "encryption"}, {db + ".c", "index words", "expireAfterSeconds"}, {db + ".later", "recordPreImages"}}
	}
	create("cloned")

	requireTranslations(t, []string{p.run("check").Stdout}, expected("cloned")...)
	p.catchUp()
	create("streamed")
	p.catchUp()

	p.run("verify")
	p.run("finalize", "--force")
	p.run("verify")
	for _, db := range []string{"cloned", "streamed"} {
		requireTranslations(t, p.status().Translations, expected(db)...)
		assert.JSONEq(t, `{"changeStreamPreAndPostImages": {"enabled": true}}`, p.target.options(db+".images"))
		assert.JSONEq(t, `{"changeStreamPreAndPostImages": {"enabled": true}}`, p.target.options(db+".later"))
		assert.JSONEq(t, `{"storageEngine": {"wiredTiger": {"configString": "block_compressor=zstd"}}}`, p.target.options(db+".c"))
		assert.Len(t, p.target.indexSpecs(db+".c"), 2)
		assert.Equal(t, []string{"1", "2"}, p.target.ids(db+".c"))
	}
}

func TestInheritedIndexesKeepTheirMeaning(t *testing.T) {
	p := newPairOfVersions(t, "6.0", "8.0")
	p.source.insert("db.c", `{"_id": 1, "a": 1, "b": 1, "c": 1}`, `{"_id": 2, "a": 2, "b": 2, "c": 2}`)
	var commands []bson.D
	for _, spec := range []string{
		`"key": {"a": 0}, "name": "zero"`, `"key": {"b": true}, "name": "true", "unique": true`, `"key": {"c": "", "a": -1}, "name": "empty"`,
		`"key": {"a": 1, "b": 1}, "name": "compound", "expireAfterSeconds": 60`, `"key": {"d": 1}, "name": "unknown", "safe": true, "dropDups": true`,
		`"key": {"e": 1}, "name": "nan", "expireAfterSeconds": {"$numberDouble": "NaN"}`,
	} {
		commands = append(commands, document(t, `{"createIndexes": "c", "v": 1, `+spec+`}`))
	}
	require.NoError(t, p.source.Inherit(t.Context(), "db", *p.source.uuidOf("db.c"), commands...))
	require.NoError(t, p.source.Reconnect())
	p.source.awaitClient()
	require.Len(t, p.source.indexSpecs("db.c"), len(commands))
	expected := [][]string{{"db.c", "index zero", "becomes 1"}, {"db.c", "index true", "becomes 1"}, {"db.c", "index compound", "expireAfterSeconds"}}

	requireTranslations(t, []string{p.run("check").Stdout}, expected...)
	p.catchUp()
	p.run("verify")
	p.run("finalize", "--force")

	p.run("verify")
	requireTranslations(t, p.status().Translations, expected...)
	specs := p.target.indexSpecs("db.c")
	assert.JSONEq(t, `{"v": 1, "key": {"a": 1}, "name": "zero"}`, specs["zero"])
	assert.JSONEq(t, `{"v": 1, "key": {"b": 1}, "name": "true", "unique": true}`, specs["true"])
	assert.JSONEq(t, `{"v": 1, "key": {"c": 1, "a": -1}, "name": "empty"}`, specs["empty"])
	assert.JSONEq(t, `{"v": 1, "key": {"a": 1, "b": 1}, "name": "compound"}`, specs["compound"])
	assert.Len(t, specs, len(commands))
}

func TestIndexKeysAreComparedByTheirValues(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("a.slow", 0, 100, 1)
	p.replicateCases(map[string]schemaCase{"doubles": {
		first: steps(insertIDs("1"), indexC(`{"key": {"a": {"$numberDouble": "1.0"}}, "name": "plain"}`)),
		then:  steps(indexC(`{"key": {"a": 1}, "name": "unique", "unique": true}`)),
	}})
	p.run("verify")
	p.run("finalize", "--force")
	p.requireFinalCopy()
}

// oldBucket is uncompressed, as MongoDB 5.0 wrote them. Its _id has the time 0x60000000.
func oldBucket(id, minValue, maxValue, first string) string {
	const last = `{"$date": "2021-01-14T08:25:40Z"}`
	return `{"insert": "system.buckets.c", "documents": [{"_id": {"$oid": "6000000000000000000000` + id + `"}, "control": {"version": 1,
		"min": {"at": ` + first + `, "v": ` + minValue + `}, "max": {"at": ` + last + `, "v": ` + maxValue + `}},
		"data": {"at": {"0": ` + first + `, "1": ` + last + `}, "v": {"0": ` + minValue + `, "1": ` + maxValue + `}}}]}`
}

const timeOfOldBuckets = `{"$date": "2021-01-14T08:25:36Z"}`

func TestABucketOfMixedTypesIsCopied(t *testing.T) {
	p := newPair(t)
	write := func(db string) {
		p.source.play(db, createSeries(""))
		if p.source.majorVersion() >= 7 { // 6.0 takes such a bucket unasked.
			p.source.play(db, `{"collMod": "c", "timeseriesBucketsMayHaveMixedSchemaData": true}`)
		}
		p.source.play(db, oldBucket("01", "1", `"x"`, timeOfOldBuckets))
	}
	write("cloned")
	p.catchUp()
	write("streamed")
	p.catchUp()

	p.run("verify")
	for _, db := range []string{"cloned", "streamed"} {
		assert.EqualValues(t, 1, p.target.count(db+".c", `{"v": 1}`))
		assert.EqualValues(t, 1, p.target.count(db+".c", `{"v": "x"}`))
	}
	if p.target.majorVersion() >= 7 {
		requireTranslations(t, p.status().Translations, []string{"streamed.c", "MixedSchema"})
	}
}

func TestBucketsThatOnlyALenientTargetTakesAreNamedBeforehand(t *testing.T) {
	p := newPairOfVersions(t, "6.0", "8.3")
	p.source.play("fine", createSeries(""), measure(0, 5), oldBucket("01", "1", "2", `{"$date": "2021-01-14T08:25:36Z"}`))
	p.source.play("db", createSeries(""), oldBucket("01", "1", "2", `{"$date": "2021-01-14T08:25:38Z"}`))
	const parameter = "timeseriesDisableStrictBucketValidator"

	for _, command := range []string{"check", "once"} {
		p.refusesUntouched([]string{"db.c", parameter, "--exclude-namespaces 'db.c'"}, command)
	}
	p.target.do("admin", `{"setParameter": 1, "`+parameter+`": true}`)
	p.catchUp()

	p.requireVerifiedCopy()
}

func TestAViewOnBucketsIsNamedAndStopsNothing(t *testing.T) {
	p := newPair(t)
	const view = `{"create": "v", "viewOn": "system.buckets.c", "pipeline": []}`
	p.source.play("cloned", createSeries(""), measure(0, 3), view)
	p.source.play("streamed", createSeries(""), measure(0, 3))
	p.catchUp()
	p.source.play("streamed", view, measure(3, 3))
	p.catchUp()

	p.run("verify")
	assert.EqualValues(t, 6, p.target.count("streamed.c", `{}`))
	requireTranslations(t, p.status().NotCopied, []string{"cloned.v"}, []string{"streamed.v"})
}

func TestAReplacementThatLooksLikeADiffNamesItsCollection(t *testing.T) { namesAFalseDiff(t, "6.0") }

func namesAFalseDiff(t *testing.T, version string) {
	p := newPairOfVersions(t, version, "8.0")
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.insert("db.other", `{"_id": 1}`)
	p.catchUp()
	p.source.play("db", insertIDs("2"), updateID("1", `[{"$replaceWith": {"$literal": {"_id": 1, "$v": 2}}}]`))

	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Contains(t, p.status().Error, "db.c")
	p.source.insert("db.other", `{"_id": 2}`)
	p.goOnWithout("db.c")
	assert.Equal(t, []string{"1", "2"}, p.target.ids("db.other"))
}

func TestFeaturesOfMongoDB5AreRefusedBeforehand(t *testing.T) {
	p := newPairOfVersions(t, "6.0", "8.0")
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.setFeatures("5.0")
	for _, command := range []string{"check", "once"} {
		p.refusesUntouched([]string{"source", "5.0", "setFeatureCompatibilityVersion"}, command)
	}
	p.source.setFeatures("6.0")
	p.catchUp()
	p.requireCopy()
}

func TestATargetWithOlderFeaturesGetsWhatItCanHold(t *testing.T) {
	p := newPairOfVersions(t, "8.3", "8.3")
	p.target.setFeatures("8.0")
	create := func(db string) {
		p.source.play(db, `{"insert": "c", "documents": [{"at": [1, 2]}]}`, indexC(`{"key": {"at": "2dsphere"}, "name": "at"}`))
	}
	create("cloned")

	assert.Regexp(t, `(?s)target's feature compatibility version is 8.0.*2dsphereIndexVersion`, p.run("check").Stdout)
	p.catchUp()
	create("streamed")
	p.catchUp()

	p.run("verify")
	for _, db := range []string{"cloned", "streamed"} {
		assert.Contains(t, p.target.indexSpecs(db + ".c")["at"], `"2dsphereIndexVersion":3`)
	}
}

func TestACollectionThatTheTargetRefusesStopsTheCloneBeforeItsFirstDocument(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("a.large", 0, 20_000, 1000)
	p.source.do("z", `{"create": "c", "validator": {"a": 1}}`)
	_, clear := p.target.failCommands(appName, nil, bson.M{"errorCode": 72, "namespace": "z.c"}, "create")

	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Zero(t, p.target.count("a.large", `{}`))
	p.goOnWithout("z.c")
	clear()
	p.requireCopyOf("a.large")
}
