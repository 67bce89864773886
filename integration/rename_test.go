package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/model"
	"pcsm/integration/workload"
)

// renaming takes pairs of names, as --rename does.
func renaming(names ...string) func(string) string {
	renames := map[string]string{}
	for n := 0; n < len(names); n += 2 {
		renames[names[n]] = names[n+1]
	}
	return model.Reshaping{Renames: renames}.Renamed
}

// requireVerified requires a copy as the options describe it, and that verify agrees.
func (p *pair) requireVerified(o compare.Options) {
	p.t.Helper()
	o.BeforeFinalize = true
	require.NoError(p.t, p.compare(o))
	p.run("verify")
}

func followsRenamedSchemaChanges(p *pair) {
	renamed := compare.Options{Renamed: renaming("prod.*", "stage.*", "a.x", "b.y", "a.c", "a.series")}
	p.source.play("prod", `{"insert": "c", "documents": [{"_id": 1, "u": 1}]}`, indexC(uniqueAndExpiring), `{"create": "v", "viewOn": "c", "pipeline": []}`,
		`{"create": "capped", "capped": true, "size": 4096}`, `{"insert": "capped", "documents": [{"_id": 2}, {"_id": 1}]}`, `{"insert": "old", "documents": [{}]}`)
	p.source.play("a", `{"insert": "x", "documents": [{"_id": 1}]}`, `{"insert": "stays", "documents": [{"_id": 1}]}`, createSeries(""), measure(0, 5))
	p.settle("--rename", " prod = stage ,a.x=b.y", "--rename=a.c=a.series")
	p.requireVerified(renamed)
	assert.Equal(p.t, []string{"a.c=a.series", "a.x=b.y", "prod.*=stage.*"}, p.status().Renames)

	p.source.play("prod", updateID("1", `{"$set": {"u": 2}}`), `{"insert": "new", "documents": [{"_id": 1}]}`, renameCommand("new", "newer"),
		aggregateC(`{"$out": "out"}`), `{"drop": "old"}`, `{"collMod": "v", "viewOn": "out", "pipeline": []}`, `{"insert": "capped", "documents": [{"_id": 0}]}`)
	p.source.play("a", renameCommand("x", "z"), renameCommand("stays", "x"), `{"insert": "x", "documents": [{"_id": 2}]}`, measure(5, 5))
	p.settle()
	p.requireVerified(renamed)

	p.target.insert("stage.c", `{"_id": "extra"}`)
	p.target.insert("stage.stray", `{}`)
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "verify", "prod.c").Stdout, `prod.c _id "extra"`)
	assert.EqualValues(p.t, 1, p.dryRun().Extra)
	p.run("repair", "--drop-existing")
	assert.Contains(p.t, p.target.savedIDs(), "stage.c extra")
	p.requireVerified(renamed)

	p.run("amend", "--exclude-namespaces=prod.newer")
	p.settle()
	p.source.insert("prod.newer", `{"_id": 2}`)
	p.refuses([]string{"stage.newer", "--keep-existing"}, "amend", "--exclude-namespaces=")
	p.run("amend", "--exclude-namespaces=", "--keep-existing")
	p.refuses([]string{"--rename"}, "once", "--rename=prod=other")
	p.settle()
	p.run("finalize")
	require.NoError(p.t, p.compare(renamed))
}

func TestRenamesFollowSchemaChangesAndEveryCommand(t *testing.T) {
	followsRenamedSchemaChanges(newPair(t))
}

func TestAViewAndItsPipelinePointAtTheNewNames(t *testing.T) {
	p := newPair(t)
	const pipeline = `[{"$lookup": {"from": "NAME", "as": "l", "pipeline": [{"$unionWith": "NAME"}, {"$set": {"from": "c"}}]}},
		{"$facet": {"f": [{"$graphLookup": {"from": "NAME", "startWith": "$_id", "connectFromField": "_id", "connectToField": "_id", "as": "g"}}]}},
		{"$unionWith": {"coll": "NAME", "pipeline": []}}]`
	create := func(view, on string) string {
		return `{"create": "` + view + `", "viewOn": "` + on + `", "pipeline": ` + strings.ReplaceAll(pipeline, "NAME", on) + `}`
	}
	p.source.do("db", `{"insert": "c", "documents": [{"_id": 1}]}`, create("cloned", "c"))
	p.refusesUntouched([]string{"db.cloned", "cross databases"}, "once", "--rename=db.c=other.c")

	p.catchUp("--rename=db.c=db.d")
	p.source.do("db", create("streamed", "c"))
	p.catchUp()

	p.run("verify")
	p.target.do("expected", create("cloned", "d"))
	options := func(s side, database, name string) bson.RawValue {
		return s.do(database, `{"listCollections": 1, "filter": {"name": "`+name+`"}}`).Lookup("cursor", "firstBatch", "0", "options")
	}
	for _, view := range []string{"cloned", "streamed"} {
		assert.Equal(t, options(p.target, "expected", "cloned"), options(p.target, "db", view))
		assert.Equal(t, p.source.find("db."+view, bson.M{}), p.target.find("db."+view, bson.M{}))
	}
}

func TestTwoNamesNeverLandOnOne(t *testing.T) {
	p := newPair(t)
	p.source.insert("a.x", `{"_id": "a"}`)
	p.source.insert("b.x", `{"_id": "b"}`)
	p.source.insert("b.y", `{}`)
	p.refusesUntouched([]string{"a.x and b.x would both be b.x"}, "once", "--rename=a=b")
	p.refusesUntouched([]string{"differ only in case"}, "once", "--rename=a.x=b.Y")
	p.refusesUntouched([]string{"databases B and b"}, "once", "--rename=a.x=B.z")
	p.refusesUntouched([]string{`"typo.*" matches nothing`}, "once", "--rename=typo=c")
	p.source.do("b", `{"drop": "x"}`)
	p.source.do("a", `{"create": "empty"}`, `{"create": "view", "viewOn": "x"}`)
	p.catchUp("--rename=a=m,b=m")

	// An empty copy would otherwise be taken for what an earlier attempt has left.
	p.source.insert("b.empty", `{"_id": "b"}`)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "a.empty and b.empty would both be m.empty")
	assert.Empty(t, p.target.ids("m.empty"))
	p.goOnWithout("b.empty")

	p.source.play("b", renameCommand("y", "x"))
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "would both be m.x")
	assert.Equal(t, []string{"a"}, p.target.ids("m.x"))
}

func renamesWithinOneCluster(p *pair) {
	p = p.withURIs(p.pcsm.Target, p.pcsm.Target)
	p.source = p.target
	w := p.load(workload.Workload{Database: "old"})
	p.refuses([]string{"same cluster", "--include-namespaces"}, "once", "--rename=old=new")
	p.refuses([]string{"same cluster"}, "once", "--rename=old=new", "--include-namespaces=old,new")
	p.refuses([]string{"--protect-target"}, "once", "--rename=old=new", "--include-namespaces=old", "--protect-target")
	stop := p.keepWriting(w)

	p.settle("--rename=old=new", "--include-namespaces=old")
	p.refusesToAmend("same cluster", "--include-namespaces=*")
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "still being written")
	stop()
	p.run("cutover")

	assert.False(p.t, p.target.isBlocked())
	only := func(database string) func(string) bool {
		return func(namespace string) bool { return strings.HasPrefix(namespace, database+".") }
	}
	require.NoError(p.t, p.compare(compare.Options{Selected: only("old"), Renamed: renaming("old.*", "new.*"), TargetHas: only("new")}))
}

func (p *pair) refusesToAmend(word string, args ...string) {
	p.t.Helper()
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, append([]string{"amend"}, args...)...).Stderr, word)
}

func TestADatabaseIsRenamedWithinOneCluster(t *testing.T) { renamesWithinOneCluster(newPair(t)) }

func TestTheWayBackTurnsTheRenamesRound(t *testing.T) {
	p := newReversiblePair(t)
	p.source.play("a", `{"insert": "c", "documents": [{"_id": 1, "u": 1}]}`, indexC(uniqueAndExpiring), `{"create": "v", "viewOn": "c", "pipeline": []}`)
	p.source.insert("b.d", `{"_id": 1}`)
	p.target.insert("a.own", `{}`)
	p = p.withEnv("PCSM_RENAME=a=m, b=m, a.c=m.e", "PCSM_INCLUDE_NAMESPACES=a,b")
	p.catchUp()
	p.run("cutover")
	p.target.insert("m.e", `{"_id": 2, "u": 2}`)
	p.target.insert("m.d", `{"_id": 2}`)
	p.target.insert("m.new", `{"_id": 1}`)
	merged := compare.Options{Renamed: renaming("a.*", "m.*", "b.*", "m.*", "a.c", "m.e"), Ignored: func(namespace string) bool { return namespace == "a.own" }}

	for range 2 {
		p = p.turned()
		p.run("start")
		p.letGo(p.stopAt(stage{command: "collMod"}, syscall.SIGKILL, "once", "--until-caught-up"), syscall.SIGKILL)
		p.catchUp()
		assert.Zero(t, p.status().InitialSync.ClonedDocuments)
		assert.Zero(t, p.status().Repair.Documents)
		p.run("cutover")
	}

	require.NoError(t, p.compare(merged))
	assert.Equal(t, []string{"1", "2"}, p.source.ids("b.d"))
	assert.Empty(t, p.source.ids("a.own"))
}
