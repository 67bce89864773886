//go:build long

package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// shardedCase is the history of a database on a sharded source, in two parts.
type shardedCase struct {
	first, then []string
	// since is the first major version that has its commands and their events.
	since int32
}

// keyed inserts into c the documents with _id 0 to 9 and k 0 to 90. In the fields given, %d stands for k.
func keyed(c, fields string) string {
	var documents []string
	for id := range 10 {
		documents = append(documents, fmt.Sprintf(`{"_id": %d, %s, "pad": "$pad"}`, id, strings.ReplaceAll(fields, "%d", fmt.Sprint(id*10))))
	}
	return `{"insert": "` + c + `", "documents": [` + strings.Join(documents, ", ") + `]}`
}

// touch updates all documents of c, deletes one, and adds one with fields.
func touch(c string, id int, fields string) []string {
	return []string{
		`{"update": "` + c + `", "updates": [{"q": {}, "u": {"$inc": {"n": 1}}, "multi": true}]}`,
		fmt.Sprintf(`{"delete": "%s", "deletes": [{"q": {"_id": %d}, "limit": 0}]}`, c, id),
		fmt.Sprintf(`{"insert": "%s", "documents": [{"_id": %d, %s}]}`, c, 100+id, fields),
	}
}

var byK = append(splitAcross("c", `{"k": 1}`, `{"k": 50}`), keyed("c", `"k": %d, "z": %d`))

// around plays commands between writes to a collection that byK has made.
func around(commands ...string) []string {
	return slices.Concat(touch("c", 1, `"k": 11, "z": 1`), commands, touch("c", 7, `"k": 77, "z": 2`))
}

var keyCases = map[string]shardedCase{
	"ranged": {
		first: slices.Concat(byK, steps(`{"insert": "c", "documents": [{"_id": "lacks", "pad": "$pad"}, {"_id": "lacks too"},
			{"_id": "null", "k": null}, {"_id": "object", "k": {"a": 1}}, {"_id": "text", "k": "$text"}]}`)),
		then: around(
			`{"updateOne": "c", "q": {"_id": 0, "k": 0}, "u": {"$set": {"k": 5}}}`,
			`{"updateOne": "c", "q": {"_id": 2, "k": 20}, "u": {"$set": {"k": 62}}}`,
			`{"updateOne": "c", "q": {"_id": 2, "k": 62}, "u": {"$set": {"moved": true}}}`,
			`{"updateOne": "c", "q": {"_id": 2, "k": 62}, "u": {"$set": {"k": 20}}}`,
			`{"updateOne": "c", "q": {"_id": 8, "k": 80}, "u": {"k": 8, "replaced": true}}`,
			`{"updateOne": "c", "q": {"_id": 3, "k": 30}, "u": {"k": 31, "replaced": true}}`,
			`{"updateOne": "c", "q": {"_id": 4, "k": 40}, "u": {"$unset": {"k": 1}}}`,
			`{"updateOne": "c", "q": {"_id": 9, "k": 90}, "u": {"$unset": {"k": 1}}}`,
			`{"updateOne": "c", "q": {"_id": 5, "k": 50}, "u": {"$set": {"k": 50.0}}}`,
			`{"updateOne": "c", "q": {"_id": "lacks", "k": null}, "u": {"$set": {"k": 99}}}`,
			`{"updateOne": "c", "q": {"_id": "lacks too", "k": null}, "u": {"$set": {"k": 1}}}`,
			`{"updateOne": "c", "q": {"_id": "object", "k": {"a": 1}}, "u": {"$set": {"k.b": 2}}}`),
	},
	"hashed": {
		first: steps(`{"shardCollection": "$db.c", "key": {"k": "hashed"}}`, keyed("c", `"k": %d`),
			`{"shardCollection": "$db.nested", "key": {"a.b": 1, "h": "hashed"}}`, keyed("nested", `"a": {"b": %d, "c": 0}, "h": "%d"`)),
		then: slices.Concat(around(
			`{"updateOne": "c", "q": {"_id": 2, "k": 20}, "u": {"$set": {"k": 21}}}`,
			`{"updateOne": "c", "q": {"_id": 3, "k": 30}, "u": {"$set": {"k": 31}}}`,
			`{"updateOne": "c", "q": {"_id": 4, "k": 40}, "u": {"$set": {"k": 41}}}`,
			`{"updateOne": "nested", "q": {"_id": 2, "a.b": 20, "h": "20"}, "u": {"$set": {"a.c": 1}}}`,
			`{"updateOne": "nested", "q": {"_id": 3, "a.b": 30, "h": "30"}, "u": {"$set": {"a": {"b": 95}}}}`,
		), touch("nested", 1, `"a": 7`)),
	},
	"unique": {
		first: append(splitAcross("c", `{"k": 1}`, `{"k": 50}`, `"unique": true`), keyed("c", `"k": %d, "z": %d`),
			`{"createIndexes": "c", "indexes": [{"name": "kz", "key": {"k": 1, "z": 1}, "unique": true}]}`),
		then: around(
			`{"updateOne": "c", "q": {"_id": 2, "k": 20}, "u": {"$set": {"k": 21}}}`,
			`{"updateOne": "c", "q": {"_id": 3, "k": 30}, "u": {"$set": {"k": 20}}}`),
	},
	"collated": {
		first: slices.Concat(steps(`{"create": "c", "collation": {"locale": "en", "strength": 2}}`),
			splitAcross("c", `{"k": 1}`, `{"k": "a"}`, `"collation": {"locale": "simple"}`),
			steps(keyed("c", `"k": "a%d"`), `{"insert": "c", "documents": [{"_id": "x", "k": "A10"}, {"_id": "y", "k": "B"}]}`)),
		then: around(`{"delete": "c", "deletes": [{"q": {"_id": "x"}, "limit": 0}]}`, `{"insert": "c", "documents": [{"_id": "X", "k": "A10"}]}`),
	},
	"late": {
		first: steps(keyed("c", `"k": %d`), `{"createIndexes": "c", "indexes": [{"name": "by k", "key": {"k": 1, "z": 1}}]}`),
		then:  around(splitAcross("c", `{"k": 1}`, `{"k": 50}`)...),
	},
}

var (
	fillSeries    = keyed("series", `"t": {"$date": "2024-01-01T00:00:00Z"}, "m": {"a": %d, "b": %d}`)
	shardedSeries = steps(`{"shardCollection": "$db.series", "key": {"m.a": 1}, "timeseries": {"timeField": "t", "metaField": "m"}}`, fillSeries)
	uniqueKZ      = indexC(`{"name": "kz", "key": {"k": 1, "z": 1}, "unique": true}`)
)

const refineToKZ = `{"refineCollectionShardKey": "$db.c", "key": {"k": 1, "z": 1}}`

var schemaOnShardsCases = map[string]shardedCase{
	"series_dropped": {first: shardedSeries, then: steps(`{"drop": "series"}`)},
	"views_dropped":  {first: steps(keyed("c", `"k": %d`), viewOfC), then: steps(`{"drop": "system.views"}`), since: 7},
	"indexes": {
		first: byK,
		then: around(
			`{"createIndexes": "c", "indexes": [{"name": "a", "key": {"a": 1}}, {"name": "ttl", "key": {"at": 1}, "expireAfterSeconds": 60}]}`,
			`{"collMod": "c", "index": {"name": "a", "hidden": true}}`,
			`{"collMod": "c", "validator": {"k": {"$exists": true}}}`,
			`{"dropIndexes": "c", "index": "a"}`),
	},
	"unindexed": {
		first: steps(`{"shardCollection": "$db.c", "key": {"k": "hashed"}}`, keyed("c", `"k": %d`),
			`{"shardCollection": "$db.d", "key": {"k": "hashed"}}`, keyed("d", `"k": %d`), `{"dropIndexes": "d", "index": "k_hashed"}`),
		then: around(`{"dropIndexes": "c", "index": "k_hashed"}`),
	},
	"renamed": {
		first: append(slices.Clone(byK), keyed("d", `"k": %d`)),
		then: slices.Concat(steps(`{"renameCollection": "$db.c", "to": "$db.d", "dropTarget": true}`), touch("d", 1, `"k": 1`),
			steps(keyed("c", `"k": %d`), `{"aggregate": "d", "pipeline": [{"$out": "out"}], "cursor": {}}`)),
	},
	"dropped": {
		first: byK,
		then:  steps(`{"drop": "c"}`, `{"shardCollection": "$db.c", "key": {"_id": "hashed"}}`, keyed("c", `"k": %d`)),
	},
	"kinds": {
		first: steps(`{"create": "capped", "capped": true, "size": 100000, "max": 8}`, keyed("capped", `"k": %d`),
			`{"create": "view", "viewOn": "capped", "pipeline": []}`,
			`{"shardCollection": "$db.series", "key": {"m": 1}, "timeseries": {"timeField": "t", "metaField": "m"}}`,
			keyed("series", `"t": {"$date": "2024-01-01T00:00:00Z"}, "m": %d`)),
		then: steps(`{"insert": "capped", "documents": [{"_id": "new"}]}`, keyed("series", `"t": {"$date": "2024-01-01T00:00:01Z"}, "m": %d`)),
	},
}

var relocationCases = map[string]shardedCase{
	"chunks": {first: byK, then: around(moveChunk("c", `{"k": 0}`, "$away"), moveChunk("c", `{"k": 50}`, "$home"))},
	"primary": {
		first: append(slices.Clone(byK), keyed("plain", `"k": %d`), `{"createIndexes": "plain", "indexes": [{"name": "k", "key": {"k": 1}}]}`,
			`{"create": "view", "viewOn": "plain", "pipeline": []}`),
		then: slices.Concat(touch("plain", 1, `"k": 1`), around(`{"movePrimary": "$db", "to": "$away"}`), touch("plain", 2, `"k": 2`)),
	},
	// In a backlog, the name's last holder is on the source under a UUID that the stream has yet to show.
	"succession": {
		first: steps(keyed("c", `"k": %d`), keyed("d", `"k": %d`), keyed("e", `"k": %d`), keyed("f", `"k": %d`)),
		then: slices.Concat(
			steps(`{"drop": "d"}`, `{"aggregate": "c", "pipeline": [{"$out": "d"}], "cursor": {}}`, `{"drop": "f"}`,
				`{"renameCollection": "$db.c", "to": "$db.d", "dropTarget": true}`, `{"movePrimary": "$db", "to": "$away"}`,
				`{"renameCollection": "$db.e", "to": "$db.f"}`, `{"create": "e", "viewOn": "f", "pipeline": []}`),
			touch("d", 1, `"k": 1`), touch("f", 1, `"k": 1`)),
	},
	"remade": {
		first: steps(keyed("c", `"k": %d`), keyed("d", `"k": %d`)),
		then: slices.Concat(steps(`{"movePrimary": "$db", "to": "$away"}`), around(`{"movePrimary": "$db", "to": "$away"}`),
			steps(`{"drop": "d"}`, `{"create": "d", "timeseries": {"timeField": "t"}}`, keyed("d", `"t": {"$date": "2024-01-01T00:00:00Z"}`))),
	},
	"refined_on_unique": {first: byK, then: around(uniqueKZ, refineToKZ)},
	"unique_refined": {
		first: append(splitAcross("c", `{"k": 1}`, `{"k": 50}`, `"unique": true`), keyed("c", `"k": %d, "z": %d`)),
		then:  around(uniqueKZ, `{"dropIndexes": "c", "index": "k_1"}`, refineToKZ),
	},
	"refined": {
		first: byK,
		then: around(`{"createIndexes": "c", "indexes": [{"name": "kz", "key": {"k": 1, "z": 1}}]}`,
			refineToKZ, `{"dropIndexes": "c", "index": "k_1"}`,
			`{"updateOne": "c", "q": {"_id": 2, "k": 20, "z": 20}, "u": {"$set": {"z": 21}}}`),
	},
}

var reshardingCases = map[string]shardedCase{
	"resharded":        {first: byK, then: around(`{"reshardCollection": "$db.c", "key": {"z": 1}, "numInitialChunks": 2}`)},
	"unsharded":        {since: 8, first: byK, then: around(`{"unshardCollection": "$db.c", "toShard": "$away"}`)},
	"series_resharded": {since: 8, first: shardedSeries, then: steps(`{"reshardCollection": "$db.series", "key": {"m.b": 1}, "numInitialChunks": 1}`, fillSeries)},
	"series_moved": {
		since: 8, first: steps(`{"create": "series", "timeseries": {"timeField": "t", "metaField": "m"}}`, fillSeries),
		then: steps(`{"moveCollection": "$db.series", "toShard": "$away"}`, fillSeries),
	},
	"moved": {since: 8, first: steps(keyed("c", `"k": %d`)), then: around(`{"moveCollection": "$db.c", "toShard": "$away"}`)},
}

// replicateSharded has one replication meet each history in the clone, in the stream, and between the two.
func (p *pair) replicateSharded(cases map[string]shardedCase) {
	p.t.Helper()
	version := p.source.majorVersion()
	player := func(part func(shardedCase) []string) func(string) {
		return func(phase string) {
			for _, name := range slices.Sorted(maps.Keys(cases)) {
				if cases[name].since <= version {
					p.source.administer(name+"_"+phase, part(cases[name])...)
				}
			}
		}
	}
	first, then := player(func(c shardedCase) []string { return c.first }), player(func(c shardedCase) []string { return c.then })
	first("during")
	first("after")
	p.leaveCloneUnfinished()
	then("during")
	p.settle()
	then("after")
	first("backlog")
	then("backlog")
	p.finishSharded()
}
