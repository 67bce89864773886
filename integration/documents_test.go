package integration

import (
	"fmt"
	"strings"
	"testing"
)

// updateCase is a document's fields, and its updates in order.
type updateCase struct {
	fields  string
	updates []string
}

func setFieldPipeline(name, value string) string {
	return `[{"$replaceWith": {"$setField": {"field": {"$literal": "` + name + `"}, "input": "$$ROOT", "value": ` + value + `}}}]`
}

func setInnerFieldPipeline(name, value string) string {
	return `[{"$set": {"a": {"$setField": {"field": {"$literal": "` + name + `"}, "input": "$a", "value": ` + value + `}}}}]`
}

func nestedDeeply(levels int, value string) string {
	return strings.Repeat(`{"n": `, levels) + value + strings.Repeat("}", levels)
}

const (
	incrementN = `{"$inc": {"n": 1}}`
	addN       = `[{"$set": {"n": {"$add": ["$n", 1]}, "added": "$n"}}]`
	rareTypes  = `"u": {"$undefined": true}, "y": {"$symbol": "y"}, "c": {"$code": "f()", "$scope": {"$x": 1}},
		"p": {"$dbPointer": {"$ref": "a.b", "$id": {"$oid": "0123456789abcdef01234567"}}},
		"r": {"$regularExpression": {"pattern": "^a", "options": "ix"}}, "min": {"$minKey": 1}, "nul": "a\u0000b",
		"old": {"$binary": {"base64": "AQI=", "subType": "02"}}, "d": {"$numberDecimal": "1.000"}`
)

var updateCases = map[string]updateCase{
	"z then b":             {`"m": 1`, []string{`[{"$set": {"z": 1}}, {"$set": {"b": 2}}]`, `{"$set": {"y": 1, "c": 2}}`}},
	"removed and put back": {`"a": 1, "b": 2`, []string{`[{"$unset": "a"}, {"$set": {"a": 1}}]`, `{"$unset": {"b": 1}}`, `{"$set": {"b": 2}}`}},
	"reordered inside":     {`"a": {"x": 1, "y": 2, "pad": "$pad"}`, []string{`[{"$unset": "a.x"}, {"$set": {"a.x": 1}}]`, `{"$set": {"a.y": 3}}`}},
	"renamed":              {`"a": 1, "b": 2, "c": {"d": 3}`, []string{`{"$rename": {"a": "b"}}`, `{"$rename": {"c.d": "a"}}`, `{"$rename": {"b": "c.d.e"}}`}},
	"dotted name":          {`"a.b": 1, "a": {"b": 1}`, []string{setFieldPipeline("a.b", "2"), `{"$set": {"a.b": 3}}`, setFieldPipeline("a.b", `"$$REMOVE"`)}},
	"dotted name inside":   {`"a": {"b.c": 1, "b": {"c": 1}, "pad": "$pad"}`, []string{setInnerFieldPipeline("b.c", "2"), setInnerFieldPipeline(".", "3")}},
	"dollar name":          {`"$a": 1, "n": 1`, []string{setFieldPipeline("$a", "2"), incrementN, setFieldPipeline("$set", `{"n": 5}`), addN}},
	"dollar name inside":   {`"a": {"$b": 1, "pad": "$pad"}`, []string{setInnerFieldPipeline("$b", "2"), `{"$set": {"a.c": 1}}`, `{"$set": {"a.c": 2}}`}},
	"dollar value":         {`"a": 1, "b": 1`, []string{`{"$set": {"a": "$b"}}`, `[{"$set": {"b": {"$literal": {"$inc": {"$x": 1}}}}}]`}},
	"dollar replacement":   {`"a": 1`, []string{`[{"$replaceWith": {"$mergeObjects": [{"_id": "$_id"}, {"$literal": {"$v": 2, "diff": {"u": {"a": 2}}}}]}}]`}},
	"names of metadata":    {`"$sortKey": [1], "$recordId": 2, "$textScore": 1.5, "n": 1`, []string{incrementN, `{"$set": {"m": 1}}`, addN}},
	"empty name":           {`"": 1, "a": {"": {"": 1}, "pad": "$pad"}`, []string{setFieldPipeline("", "2"), setInnerFieldPipeline("", "3")}},
	"names of diff sections": {`"a": {"a": true, "l": 1, "u0": 1, "d": {}, "pad": "$pad"}, "u": 1, "i": 1, "sa": 1`, []string{
		`{"$set": {"a.a": false, "a.l": 0, "u": {"u": 1}}}`, `{"$unset": {"a.u0": 1, "i": 1}}`, `{"$set": {"a.d.i": 1, "sa": 2}}`,
	}},
	"numeric names": {`"10": 1, "a": {"10": {"0": 1}, "9": 1}`, []string{
		`{"$set": {"10": 2, "a.10.0": 2}}`, `{"$set": {"a.2": 1, "a.11": 1, "a.010": 1}}`, `[{"$set": {"a.10": [1]}}]`, `{"$set": {"a.10.2": 1}}`,
	}},
	"name given twice":  {`"n": 1, "twice": 1, "twice": 2`, []string{incrementN, `{"$set": {"m": 1}}`, `{"$unset": {"m": 1}}`}},
	"array shortened":   {`"a": ["$pad", 2, 3, 4]`, []string{`[{"$set": {"a": {"$slice": ["$a", 2]}}}]`, `{"$push": {"a": 5}}`, `[{"$set": {"a": []}}]`}},
	"array cut and set": {`"a": [{"b": ["$pad", 2, 3]}, 2]`, []string{`[{"$set": {"a": [{"b": ["$pad", 9]}]}}]`, `{"$set": {"a.0.b.3": 1}}`}},
	"array padded":      {`"a": [1]`, []string{`{"$set": {"a.12": 1}}`, `{"$set": {"a.3": 1}}`, `{"$set": {"a.14.b": 1}}`, `{"$unset": {"a.14": 1}}`}},
	"array operators": {`"a": [3, 1, 2], "b": [{"k": 1}, {"k": 2}]`, []string{
		`{"$addToSet": {"a": {"$each": [4, 5]}}, "$inc": {"b.$[].k": 1}}`, `{"$pull": {"a": 1}, "$pop": {"b": -1}}`,
		`{"$push": {"a": {"$each": [0], "$position": 1, "$sort": -1, "$slice": 3}}}`,
	}},
	"set then null":  {`"a": {"b": 1}`, []string{`{"$set": {"a.b": 2}}`, `{"$set": {"a": null}}`}},
	"null then set":  {`"a": null`, []string{`{"$unset": {"a": 1}}`, `{"$set": {"a.b": 2}}`, `{"$set": {"a": [{}]}}`, `{"$set": {"a.0.b": 1}}`}},
	"equal numbers":  {`"a": 1, "z": 0.0`, []string{`{"$set": {"a": 1.0, "z": -0.0}}`, `[{"$set": {"a": {"$numberLong": "1"}}}]`, `{"$mul": {"a": {"$numberDecimal": "1.0"}}}`}},
	"equal subjects": {`"a": {"x": 1, "y": [1]}`, []string{`{"$set": {"a": {"x": 1.0, "y": [1.0]}}}`}},
	"server clock":   {`"n": 1`, []string{`{"$currentDate": {"d": true, "t": {"$type": "timestamp"}}}`, `[{"$set": {"d": "$$NOW", "r": {"$rand": {}}}}]`}},
	"rare types":     {rareTypes + `, "n": 1`, []string{incrementN, addN, `{"$set": {"copy": {` + rareTypes + `}}}`}},
	"reference":      {`"a": {"$ref": "c", "$id": 1, "x": 1}`, []string{`{"$set": {"a.x": 2}}`, `{"$set": {"a.$id": 2}}`, `{"$set": {"a": {"$ref": "d", "$id": 3}}}`}},
	"inner empty timestamp": {`"a": {"t": {"$timestamp": {"t": 0, "i": 0}}}, "n": 1`, []string{
		addN, `{"$set": {"a.u": {"$timestamp": {"t": 0, "i": 0}}}}`,
	}},
	"deep": {`"n": ` + nestedDeeply(140, "1"), []string{`{"$set": {"n` + strings.Repeat(".n", 140) + `": 2}}`, `{"$set": {"m": ` + nestedDeeply(175, "1") + `}}`}},
}

const mostUpdates = 4

func (s side) insertUpdateCases(collection string) {
	s.t.Helper()
	for id, c := range updateCases {
		s.play("db", fmt.Sprintf(`{"insert": %q, "documents": [{"_id": %q, %s, "pad": "$pad"}]}`, collection, id, c.fields))
	}
}

// updateCasesOnce does each case's update with a number.
func (s side) updateCasesOnce(collection string, number int) {
	s.t.Helper()
	for id, c := range updateCases {
		if number < len(c.updates) {
			s.play("db", fmt.Sprintf(`{"update": %q, "updates": [{"q": {"_id": %q}, "u": %s}]}`, collection, id, c.updates[number]))
		}
	}
}

func TestAwkwardUpdatesArriveInEveryPhase(t *testing.T) {
	p := newPair(t)

	p.replicateInEveryPhase(p.source.insertUpdateCases, func(collection string) {
		for number := range mostUpdates {
			p.source.updateCasesOnce(collection, number)
		}
	})

	p.requireVerifiedCopy()
}

func TestAwkwardUpdatesArriveOneByOne(t *testing.T) {
	p := newPair(t)
	collections := []string{"plain", "clustered", "collated"}
	p.source.do("db", `{"create": "clustered", "clusteredIndex": {"key": {"_id": 1}, "unique": true}}`,
		`{"create": "collated", "collation": {"locale": "en", "strength": 1, "numericOrdering": true}}`)
	for _, collection := range collections {
		p.source.insertUpdateCases(collection)
	}
	p.catchUp()

	for number := range mostUpdates {
		for _, collection := range collections {
			p.source.updateCasesOnce(collection, number)
		}
		p.catchUp()
		p.requireCopy()
	}
}
