package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// damage is a database, what someone then does to its copy, and the difference that must be named.
type damage struct {
	source, target []string
	difference     string
}

var (
	justC    = []string{fillC}
	indexedC = []string{fillC, indexA}
	cappedC  = []string{createCapped(roomForFour), insertIDs("9", "3", "7")}
)

var damages = map[string]damage{
	"missing":     {justC, []string{deleteID("2")}, "c missing 2"},
	"extra_first": {justC, []string{insertIDs(`{"$minKey": 1}`)}, `c extra {"$minKey":1}`},
	"extra_last":  {justC, []string{insertIDs(`{"$maxKey": 1}`)}, `c extra {"$maxKey":1}`},
	"extra_alone": {[]string{`{"create": "c"}`}, []string{insertIDs(`"x"`)}, `c extra "x"`},
	"value":       {justC, []string{updateID("1", `{"$set": {"s": "One"}}`)}, "c different 1"},
	"type":        {justC, []string{updateID("1", `{"$set": {"a": 1.0}}`)}, "c different 1"},
	"order":       {justC, []string{updateID("1", `{"s": "one", "a": 1}`)}, "c different 1"},
	"id_case":     {[]string{createCaseless, insertIDs(`"a"`)}, []string{deleteID(`"a"`), insertIDs(`"A"`)}, `c missing "a"`},
	"clustered":   {[]string{createClustered, fillC}, []string{deleteID("1")}, "c missing 1"},

	"dropped":       {indexedC, []string{`{"drop": "c"}`}, "c catalog"},
	"recreated":     {indexedC, []string{`{"drop": "c"}`, fillC, indexA}, "c catalog"},
	"now_a_view":    {justC, []string{`{"drop": "c"}`, `{"create": "c", "viewOn": "d"}`}, "c catalog"},
	"now_capped":    {justC, []string{`{"convertToCapped": "c", "size": 9000}`}, "c catalog"},
	"validator":     {[]string{fillC, `{"collMod": "c", "validator": {"s": 1}}`}, []string{`{"collMod": "c", "validator": {"a": 1}}`}, "c catalog"},
	"index_missing": {indexedC, []string{`{"dropIndexes": "c", "index": "a"}`}, "c catalog"},
	"index_extra":   {justC, []string{indexA}, "c catalog"},
	"index_hidden":  {indexedC, []string{`{"collMod": "c", "index": {"name": "a", "hidden": true}}`}, "c catalog"},
	"view_changed":  {[]string{viewOfC}, []string{`{"collMod": "v", "viewOn": "d", "pipeline": []}`}, "v catalog"},
	"view_dropped":  {[]string{viewOfC}, []string{`{"drop": "v"}`}, "v catalog"},

	"capped_missing": {cappedC, []string{deleteID("3")}, "c missing 3"},
	"capped_order":   {cappedC, []string{deleteID("3"), insertIDs("3")}, "c catalog"},
	"capped_size":    {cappedC, []string{`{"collMod": "c", "cappedSize": 90000}`}, "c catalog"},
	"series":         {[]string{createSeries(""), measure(0, 3)}, []string{deleteAllOfC}, "c missing"},
	"series_dropped": {[]string{createSeries(""), measure(0, 3)}, []string{`{"drop": "c"}`}, "c catalog"},
}

// differencesOf renders each as "namespace kind _id".
func differencesOf(sweep invoke.Sweep) (lines []string) {
	for _, d := range sweep.Differences {
		lines = append(lines, strings.TrimSpace(d.Namespace+" "+d.Kind+" "+strings.Join(strings.Fields(string(d.ID)), "")))
	}
	return lines
}

// sweep runs a verify or a repair, requires an exit code, and returns its result.
func (p *pair) sweep(code int, command string, args ...string) invoke.Sweep {
	p.t.Helper()
	status := p.report(p.exits(code, append([]string{command, "--json"}, args...)...)).Status
	if command == "repair" {
		return status.Repair
	}
	return status.Verification
}

func TestVerifyNamesEachKindOfDamageAndRepairRemovesIt(t *testing.T) {
	p := newPair(t)
	p.source.play("intact", fillC, everyIndexType, viewOfC)
	for database, d := range damages {
		p.source.play(database, d.source...)
	}
	p.catchUp()
	for database, d := range damages {
		p.target.play(database, d.target...)
	}
	assertAllNamed := func(sweep invoke.Sweep) {
		t.Helper()
		named := strings.Join(differencesOf(sweep), "\n")
		assert.True(t, sweep.Completed)
		assert.NotContains(t, named, "intact")
		for database, d := range damages {
			assert.Contains(t, named, database+"."+d.difference)
		}
	}
	before := p.target.now()

	assertAllNamed(p.sweep(invoke.ExitNeedsPerson, "verify"))
	assert.Empty(t, p.target.writesSince(before, `^(?!admin\.|config\.|`+stateDatabase+`)`), "verify changed the target")
	assertAllNamed(p.sweep(invoke.ExitNeedsPerson, "verify"))
	assertAllNamed(p.sweep(invoke.ExitDone, "repair"))

	assert.Empty(t, p.target.writesSince(before, `^intact\.`), "repair rewrote what was right")
	p.requireCopy()
	p.source.play("dropped", changeC)
	p.source.play("capped_order", insertIDs("1", "2"))
	p.catchUp()
	p.requireVerifiedCopyThroughFinalize()
}

func TestVerifyCountsEveryDifferenceAndListsAHundred(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 1000, 0)
	p.catchUp()
	p.target.do("db", `{"delete": "c", "deletes": [{"q": {"_id": {"$lt": 300}}, "limit": 0}]}`, updateID("500", `{}`))
	p.target.insertNumbered("db.c", 1000, 11_000, 0)

	result := p.exits(invoke.ExitNeedsPerson, "verify")

	found := p.status().Verification
	assert.Equal(t, []int64{1000, 300, 1, 11_000, 0}, []int64{found.Documents, found.Missing, found.Different, found.Extra, found.Catalog})
	require.Len(t, found.Differences, 100)
	assert.Contains(t, result.Stdout, fmt.Sprintf("db.c _id %s", found.Differences[0].ID))
	assert.Contains(t, result.Stdout, "11,201 more")

	changed := p.sweep(invoke.ExitDone, "repair")
	assert.Equal(t, []int64{300, 1, 11_000}, []int64{changed.Missing, changed.Different, changed.Extra})
	p.requireCopy()
}

func TestVerifyRaisesNoFalseAlarmUnderWritesAndMissesNoTrueOne(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{Documents: 1500})
	p.source.play("quiet", fillC)
	p.catchUp()
	stop := p.keepWriting(w)

	assert.Greater(t, p.sweep(invoke.ExitDone, "verify", "--max-rate=1000").Documents, int64(1000))
	p.target.play("quiet", deleteID("1"))
	assert.Equal(t, []string{"quiet.c missing 1"}, differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))

	stop()
}

// interruptSweep kills a verify or a repair that has got somewhere, and returns how far.
func (p *pair) interruptSweep(command string, of func(invoke.Status) invoke.Sweep) invoke.Sweep {
	p.t.Helper()
	run := p.start(command, "--max-rate=50", "--instance-id=victim")
	p.await("the "+command+" has begun", func() bool { return of(p.status()).Documents > 0 })
	run.Kill()
	p.waitFor(invoke.Killed, run)
	reached := of(p.status())
	require.False(p.t, reached.Completed)
	return reached
}

func verificationOf(status invoke.Status) invoke.Sweep { return status.Verification }

func TestVerifyExcusesAnIDThatChangesItsTypeWhileACappedCollectionIsRead(t *testing.T) {
	p := newPair(t)
	p.source.play("db", cappedC...)
	p.catchUp()
	delay := blocking(2000)
	delay["namespace"] = "db.c"
	awaitRead, _ := p.source.failCommands(appName, bson.M{"times": 1}, delay, "find")
	verify := p.start("verify")
	awaitRead()

	p.source.play("db", updateID("3", `{"_id": 3.0}`))

	p.waitFor(invoke.ExitDone, verify)
	assert.EqualValues(t, 1, p.source.count("db.c", `{"_id": {"$type": "double"}}`))
}

func TestAnyInvocationCarriesOnAVerifyAcrossKillsAndSchemaChanges(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 2000, 0)
	p.catchUp()
	p.target.play("db", deleteID("0"), deleteID("1999"))
	p.interruptSweep("verify", verificationOf)
	p.source.play("db", renameCommand("c", "d"), fillC)

	run := p.startHolder("victim")
	p.await("the verify is complete", func() bool { return p.status().Verification.Completed })
	p.terminate(invoke.ExitDone, run)

	found := p.status().Verification
	assert.EqualValues(t, 2000, found.Documents, "each document is compared once")
	assert.Equal(t, []string{"db.c missing 0", "db.d missing 1999"}, differencesOf(found))
}

func TestVerifyComparesTwoQuietClustersAfterFinalize(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.source.play("capped", cappedC...)
	p.run("finalize")
	p.run("verify")

	for _, both := range []side{p.source, p.target} {
		both.play("later", fillC)
	}
	p.run("verify")

	p.source.play("db", insertIDs("2"), `{"create": "d"}`)
	p.source.play("capped", deleteID("3"))
	p.target.play("db", `{"collMod": "c", "index": {"name": "expiry", "expireAfterSeconds": 1}}`)
	assert.ElementsMatch(t, []string{"db.c missing 2", "db.c catalog", "db.d catalog", "capped.c extra 3"},
		differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))
	assert.Equal(t, "finalized", p.status().State)
}

func TestVerifyAndRepairNeedARunningReplication(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)
	p.refuses([]string{"start"}, "verify")
	p.refuses([]string{"start"}, "repair")

	p.run("start")
	assert.EqualValues(t, 2, p.sweep(invoke.ExitDone, "verify").Documents, "it waits for the clone")

	p.run("pause")
	p.refuses([]string{"resume"}, "verify")
	p.refuses([]string{"resume"}, "repair")
}
