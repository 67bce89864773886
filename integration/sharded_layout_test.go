//go:build long

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
)

// insertReadings inserts documents whose seq only rises, whose device is even, whose
// kind has three values, and of which half belong to one tenant.
func (s side) insertReadings(namespace string, count, padding int) {
	s.t.Helper()
	documents := make([]bson.D, count)
	for n := range documents {
		documents[n] = bson.D{
			{Key: "_id", Value: n}, {Key: "seq", Value: n}, {Key: "device", Value: n * 7919 % 1000},
			{Key: "kind", Value: n % 3}, {Key: "tenant", Value: n % 2 * (n * 7919 % 1000)}, {Key: "pad", Value: strings.Repeat("x", padding)},
		}
	}
	_, err := s.collection(namespace).InsertMany(s.t.Context(), documents)
	require.NoError(s.t, err)
}

func zoneRange(low, high int, zone string) string {
	return fmt.Sprintf(`{"updateZoneKeyRange": "$db.c", "min": {"k": %d}, "max": {"k": %d}, "zone": %s}`, low, high, zone)
}

func (s side) createZones() {
	s.t.Helper()
	s.administer("db", byK...)
	s.administer("db", `{"addShardToZone": "$home", "zone": "eu"}`, `{"addShardToZone": "$away", "zone": "us"}`,
		zoneRange(0, 50, `"eu"`), zoneRange(50, 100, `"us"`))
}

func copiesZones(p *pair) {
	p.source.createZones()
	first, second := p.target.Shards[0].Name, p.target.Shards[1].Name
	p.target.administer("db", `{"addShardToZone": "`+second+`", "zone": "eu"}`)
	p.refusesUntouched([]string{"us", "--zone"}, "once")
	p.refusesUntouched([]string{"us", "--zone"}, "check")
	p.refusesUntouched([]string{"nowhere"}, "once", "--zone=us=nowhere")

	p.settle("--zone=us=" + first)

	require.Equal(p.t, p.source.layout(), p.target.layout())
	assert.Equal(p.t, []int64{0, 5}, p.target.spread("db.c", `{"k": {"$lt": 50}}`))
	assert.Equal(p.t, []int64{5, 0}, p.target.spread("db.c", `{"k": {"$gte": 50}}`))
	p.source.administer("db", around(zoneRange(50, 100, "null"), zoneRange(50, 80, `"us"`), zoneRange(200, 300, `"us"`))...)
	p.finishSharded()
}

func placesZonesOnAReplicaSet(p *pair) {
	p.source.createZones()
	p.refusesUntouched([]string{"--zone"}, "once")
	p.settle("--zone=eu="+p.target.Name, "--zone=us="+p.target.Name)
	p.finishSharded()
}

// spreadsTheClone has the target's balancer off, so that only pcsm can have spread it.
func spreadsTheClone(p *pair) {
	const documents = 3000
	p.target.do("admin", `{"balancerStop": 1}`)
	var args []string
	for c, key := range map[string]string{"ranged": `{"device": 1}`, "hashed": `{"_id": "hashed"}`} {
		if p.source.Config == nil {
			args = append(args, "--shard-key=db."+c+"="+key)
		} else {
			p.source.administer("db", `{"shardCollection": "$db.`+c+`", "key": `+key+`}`)
		}
		p.source.insertReadings("db."+c, documents, 1000)
	}

	p.settle(args...)

	for _, namespace := range []string{"db.ranged", "db.hashed"} {
		counts := p.target.spread(namespace, `{}`)
		assert.Greater(p.t, slices.Min(counts), int64(documents/len(counts)/2), "%s: %v", namespace, counts)
	}
	p.finishWithKeys(map[string]string{"db.ranged": `{"device":1}`, "db.hashed": `{"_id":"hashed"}`})
}

// finishWithKeys requires an exact copy that is sharded by keys. It may have an index for each that the source lacks.
func (p *pair) finishWithKeys(keys map[string]string) {
	p.t.Helper()
	p.settle()
	p.run("verify")
	p.run("finalize", "--force")
	p.run("verify")
	layout := map[string][]string{}
	for namespace, key := range keys {
		layout[namespace] = []string{describeKey(key, false)}
		var name []string
		for _, field := range document(p.t, key) {
			name = append(name, fmt.Sprintf("%s_%v", field.Key, field.Value))
		}
		database, c, _ := strings.Cut(namespace, ".")
		p.source.do(database, `{"createIndexes": "`+c+`", "indexes": [{"key": `+key+`, "name": "`+strings.Join(name, "_")+`"}]}`)
	}
	require.Equal(p.t, layout, p.target.layout())
	require.NoError(p.t, p.compare(compare.Options{}))
}

// changeKeysOfTheTarget writes to fields that only the target is sharded by.
func (p *pair) changeKeysOfTheTarget() {
	p.t.Helper()
	p.source.administer("db",
		`{"update": "c", "updates": [{"q": {"_id": {"$lt": 50}}, "u": {"$inc": {"device": 500}}, "multi": true}]}`,
		`{"update": "c", "updates": [{"q": {"_id": {"$lt": 70}}, "u": {"$inc": {"n": 1}}, "multi": true}]}`,
		`{"update": "c", "updates": [{"q": {"_id": {"$in": [7, 999]}}, "u": {"$unset": {"device": 1}}, "multi": true}]}`,
		`{"update": "c", "updates": [{"q": {"_id": 80}, "u": {"$set": {"list": [1, "$pad", 3]}}, "multi": true},
			{"q": {"_id": 80}, "u": [{"$set": {"device": 2000, "list": {"$slice": ["$list", 2]}}}], "multi": true}]}`,
		`{"updateOne": "c", "q": {"_id": 100, "seq": 100}, "u": {"seq": 100, "device": -1}}`,
		`{"updateOne": "c", "q": {"_id": 101, "seq": 101}, "u": {"seq": 101, "device": 5000}}`,
		`{"delete": "c", "deletes": [{"q": {"_id": {"$gt": 40, "$lt": 60}}, "limit": 0}]}`,
		`{"insert": "c", "documents": [{"_id": 41, "seq": 41, "device": 1}, {"_id": 42, "seq": 42}]}`)
}

func shardsOnTheWay(p *pair) {
	p.source.insertReadings("db.c", 1000, 2000)
	p.source.do("db", `{"createIndexes": "guarded", "indexes": [{"name": "email", "key": {"email": 1}, "unique": true}]}`)
	p.refusesUntouched([]string{"db.guarded", "email"}, "once", `--shard-key=db.guarded={"device":1}`)
	p.refusesUntouched([]string{"db.typo"}, "once", `--shard-key=db.typo={"device":1}`)
	weak, err := p.target.CreateUser(p.t.Context(), "weak", "throwaway", "readWriteAnyDatabase", "dbAdminAnyDatabase")
	require.NoError(p.t, err)
	p.withURIs(p.pcsm.Source, weak).refusesUntouched([]string{"clusterManager"}, "once")
	p.exits(invoke.ExitUsage, "once", `--shard-key=db.c={"device":-1}`)

	p.settle(`--shard-key=db.c={"device":1,"seq":1}`)
	p.changeKeysOfTheTarget()

	p.exits(invoke.ExitNeedsPerson, "once", `--shard-key=db.c={"seq":1}`)
	p.finishWithKeys(map[string]string{"db.c": `{"device":1,"seq":1}`})
}

func shardsByAnotherKey(p *pair) {
	p.source.administer("db", splitAcross("c", `{"seq": 1}`, `{"seq": 500}`)...)
	p.source.insertReadings("db.c", 1000, 2000)

	p.settle(`--shard-key=db.c={"device":1}`)
	p.changeKeysOfTheTarget()
	p.source.administer("db",
		`{"updateOne": "c", "q": {"_id": 200, "seq": 200}, "u": {"$set": {"seq": 700}}}`,
		`{"updateOne": "c", "q": {"_id": 800, "seq": 800}, "u": {"$set": {"seq": 300, "device": 0}}}`)

	p.finishWithKeys(map[string]string{"db.c": `{"device":1}`})
}

func advisesOnSharding(p *pair) {
	for c, key := range map[string]string{"few": "kind", "dominant": "tenant", "rising": "seq"} {
		p.source.administer("db", `{"shardCollection": "$db.`+c+`", "key": {"`+key+`": 1}}`)
		p.source.insertReadings("db."+c, 2000, 10)
	}
	p.source.administer("db", splitAcross("good", `{"device": 1}`, `{"device": 500}`)...)
	p.source.administer("db", splitAcross("lopsided", `{"device": 1}`, `{"device": 990}`)...)
	p.source.insertReadings("db.good", 2000, 10)
	p.source.insertReadings("db.plain", 2000, 10)
	p.source.do("config", `{"update": "settings", "updates": [{"q": {"_id": "chunksize"}, "u": {"$set": {"value": 1}}, "upsert": true}]}`)
	p.source.do("admin", `{"balancerStop": 1}`)
	p.source.insertReadings("db.lopsided", 2000, 3000)
	home, _ := p.source.homeAndAway("db")
	p.source.shard(home).do("db", `{"createIndexes": "lopsided", "indexes": [{"name": "stray", "key": {"stray": 1}}]}`)
	p.source.markJumbo("db.few")
	p.target.do("config", `{"update": "settings", "updates": [{"q": {"_id": "balancer"},
		"u": {"$set": {"activeWindow": {"start": "01:00", "stop": "02:30"}}}, "upsert": true}]}`)

	var answer struct {
		Findings []struct{ Severity, Topic, Message, Fix string }
	}
	require.NoError(p.t, json.Unmarshal([]byte(p.run("check", "--json", `--shard-key=db.plain={"seq":1}`).Stdout), &answer))

	var warnings []string
	for _, finding := range answer.Findings {
		if finding.Severity == "warning" {
			assert.NotEmpty(p.t, finding.Fix, finding.Message)
			warnings = append(warnings, finding.Message)
		}
	}
	all := strings.Join(warnings, "\n")
	for _, expected := range []string{
		`db.few.*jumbo`, `db.few.*only 3 values`, `db.dominant.*one value`, `db.rising.*only rises`, `db.plain.*only rises`,
		`db.lopsided.*uneven`, `db.lopsided.*stray`, `source's balancer is off`, `target's balancer.*01:00.*02:30`,
	} {
		assert.Regexp(p.t, expected, all)
	}
	assert.NotContains(p.t, all, "db.good")
}

// markJumbo does to a collection's chunks what the balancer does to one that it can neither move nor split.
func (s side) markJumbo(namespace string) {
	s.t.Helper()
	uuid := s.find("config.collections", bson.M{"_id": namespace})[0].Lookup("uuid")
	_, err := s.collection("config.chunks").UpdateMany(s.t.Context(), bson.M{"uuid": uuid}, bson.M{"$set": bson.M{"jumbo": true}})
	require.NoError(s.t, err)
}
