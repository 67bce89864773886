package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const (
	createCaseless  = `{"create": "c", "collation": {"locale": "en", "strength": 2}}`
	createClustered = `{"create": "c", "clusteredIndex": {"key": {"_id": 1}, "unique": true}}`
	deleteAllOfC    = `{"delete": "c", "deletes": [{"q": {}, "limit": 0}]}`
)

var idsOfEveryType = []string{
	`{"$minKey": 1}`, `null`, `{"$numberDouble": "NaN"}`, `{"$numberDouble": "-Infinity"}`, `-0.0`, `1`, `1.5`,
	`{"$numberLong": "9007199254740993"}`, `9007199254740992.0`, `{"$numberDecimal": "0.10"}`, `{"$numberDecimal": "1E+6000"}`,
	`""`, `"$a"`, `"a\u0000b"`, `{"$symbol": "s"}`, `{}`, `{"a": 1, "b": 2}`, `{"b": 2, "a": 1}`, `{"a.b": [1, {"c": null}]}`,
	`{"$ref": "c", "$id": 1}`, `{"r": {"$regularExpression": {"pattern": "a", "options": ""}}}`,
	`{"$binary": {"base64": "AQI=", "subType": "00"}}`, `{"$binary": {"base64": "AQI=", "subType": "80"}}`,
	`{"$oid": "0123456789abcdef01234567"}`, `false`, `true`, `{"$date": {"$numberLong": "-1"}}`,
	`{"$timestamp": {"t": 0, "i": 0}}`, `{"$timestamp": {"t": 1, "i": 1}}`, `{"$code": "f"}`, `{"$maxKey": 1}`,
}

func insertIDs(ids ...string) string {
	return `{"insert": "c", "documents": [{"a": 1, "pad": "$pad", "_id": ` + strings.Join(ids, `}, {"a": 1, "pad": "$pad", "_id": `) + `}]}`
}

func deleteID(id string) string {
	return `{"delete": "c", "deletes": [{"q": {"_id": {"$eq": ` + id + `}}, "limit": 1}]}`
}

func updateID(id, update string) string {
	return `{"update": "c", "updates": [{"q": {"_id": {"$eq": ` + id + `}}, "u": ` + update + `}]}`
}

var identityCases = map[string]schemaCase{
	"types":           {[]string{insertIDs(idsOfEveryType...)}, []string{changeC}},
	"types_deleted":   {[]string{insertIDs(idsOfEveryType...)}, []string{deleteAllOfC, insertIDs(idsOfEveryType[:9]...)}},
	"types_clustered": {[]string{createClustered, insertIDs(idsOfEveryType...)}, []string{changeC, deleteID("1"), deleteID(`{}`)}},
	"equal_numbers": {[]string{insertIDs("1", "2", "0", `{"n": 1}`)}, []string{
		deleteID("1"), insertIDs("1.0"), changeC, deleteID("1"), insertIDs(`{"$numberDecimal": "1.00"}`),
		deleteID("2"), insertIDs("2.0"), deleteID("2"), insertIDs("2"),
		deleteID("0"), insertIDs("-0.0"), deleteID(`{"n": 1}`), insertIDs(`{"n": {"$numberLong": "1"}}`), changeC,
	}},
	"equal_strings": {[]string{createCaseless, insertIDs(`"a"`, `"B"`, `"c"`, `{"k": "d"}`)}, []string{
		deleteID(`"a"`), insertIDs(`"A"`), changeC, deleteID(`{"k": "D"}`), insertIDs(`{"k": "D"}`), deleteID(`"b"`),
	}},
	// A replacement may give an _id another type of the same value.
	"retyped": {[]string{insertIDs("1", "2", "3")}, []string{
		updateID("1", `{"_id": 1.0, "a": 1, "pad": "$pad"}`), updateID("2", `{"_id": 2.0, "a": 2}`), changeC,
		updateID("1", `{"_id": 1, "a": 7, "pad": "$pad"}`), changeC, deleteID("2"),
		updateID("3", `[{"$set": {"_id": 3.0}}]`), changeC, deleteID("3"),
	}},
	"validator_bypassed": {
		[]string{`{"create": "c", "validator": {"a": {"$type": "string"}}}`, `{"insert": "c", "documents": [{"_id": 1, "a": 1}], "bypassDocumentValidation": true}`},
		[]string{`{"update": "c", "updates": [{"q": {}, "u": {"$inc": {"a": 1}}}, {"q": {"_id": 2}, "u": {"b": 1}, "upsert": true}], "bypassDocumentValidation": true}`},
	},
	"validator_added": {[]string{fillC}, []string{changeC, `{"collMod": "c", "validator": {"$jsonSchema": {"required": ["absent"]}}}`}},
	"unique_handed_over": {
		[]string{fillC, `{"createIndexes": "c", "indexes": [{"name": "s", "key": {"s": 1}, "unique": true}]}`},
		[]string{
			updateID("1", `{"$set": {"s": "free"}}`), updateID("2", `{"$set": {"s": "one"}}`), updateID("1", `{"$set": {"s": "two"}}`),
			deleteID("2"), `{"insert": "c", "documents": [{"_id": 0, "s": "one"}]}`,
		},
	},
}

func TestAwkwardIDsAndConstraintsArriveInEveryPhase(t *testing.T) {
	p := newPair(t)

	p.replicateCases(identityCases)

	p.requireVerifiedCopyThroughFinalize()
}

func TestEveryTypeOfIDCanEndAStepOfTheClone(t *testing.T) {
	p := newPair(t)
	p.source.play("plain", insertIDs(idsOfEveryType...))
	p.source.play("clustered", createClustered, insertIDs(idsOfEveryType...))
	p.source.play("caseless", createCaseless, insertIDs(`"a"`, `"B"`, `"c"`, `"D"`, `1`, `{"k": "e"}`, `{"k": "F"}`))
	const oneDocumentAStep = "--max-rate=19"

	p.catchUp(oneDocumentAStep)

	p.requireVerifiedCopy()
}

func TestEqualIDsKeepTheirOrderAcrossLanes(t *testing.T) {
	p := newPair(t)
	p.source.do("db", createCaseless)
	const pairs = 1500
	write := func(number, text string) {
		documents := make([]string, 0, 2*pairs)
		for n := range pairs {
			documents = append(documents, fmt.Sprintf(`{"_id": `+number+`}`, n), fmt.Sprintf(`{"_id": `+text+`}`, n))
		}
		p.source.do("db", deleteAllOfC)
		p.source.insert("db.c", documents...)
	}
	write(`%d`, `"key%d"`)
	p.catchUp()

	write(`%d.0`, `"KEY%d"`)
	write(`{"$numberDecimal": "%d.00"}`, `"Key%d"`)

	p.catchUp()
	p.requireCopy()
}

func TestStringsThatAreNotUTF8Arrive(t *testing.T) {
	p := newPair(t)
	const broken = "a\xff\xc3"

	p.replicateInEveryPhase(func(collection string) {
		_, err := p.source.collection("db."+collection).InsertMany(t.Context(), []bson.M{{"_id": broken, broken: broken, "pad": deltaPadding}, {"_id": 1}})
		require.NoError(t, err)
	}, func(collection string) {
		_, err := p.source.collection("db."+collection).UpdateByID(t.Context(), broken, bson.M{"$set": bson.M{broken: broken + broken}})
		require.NoError(t, err)
	})

	p.requireVerifiedCopy()
}

func TestAnEmptyTimestampArrivesOrStopsTheRunByName(t *testing.T) {
	// An operator is the one way to store it that every version has.
	const setEmpty = `{"$set": {"t": {"$timestamp": {"t": 0, "i": 0}}}}`
	fill := []string{insertIDs("1", "2"), updateID("1", setEmpty)}
	for name, history := range map[string]schemaCase{
		"cloned":   {fill, []string{updateID("1", `{"$set": {"added": 1}}`)}},
		"inserted": {[]string{`{"create": "c"}`}, fill},
		"updated":  {fill[:1], append(fill[1:2:2], updateID("2", setEmpty), updateID("2", `{"$unset": {"a": 1}}`))},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			_, err := p.target.Client.Database("db").RunCommand(t.Context(),
				document(t, `{"update": "c", "updates": [{"q": {}, "u": {}}], "bypassEmptyTsReplacement": true}`)).Raw()
			targetCanKeepIt := err == nil

			p.source.play("db", history.first...)
			p.wait(p.start("once", "--until-caught-up"))
			p.source.play("db", history.then...)
			result := p.wait(p.start("once", "--until-caught-up"))

			if targetCanKeepIt || result.ExitCode == invoke.ExitDone {
				p.requireVerifiedCopy()
				return
			}
			assert.Equal(t, invoke.ExitNeedsPerson, result.ExitCode)
			assert.Contains(t, result.Stderr, "db.c")
			assert.Contains(t, result.Stderr, "Timestamp(0, 0)")
		})
	}
}
