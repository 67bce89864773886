package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/invoke"
)

// drift is what someone does to the copy of db.c, and the source's write that then meets it.
type drift struct {
	setUp, target, source []string
	// mentions is what the error must say besides the namespace.
	mentions string
}

var dropC = []string{`{"drop": "c"}`}

var drifts = map[string]drift{
	"an update of a deleted document":     {justC, []string{deleteID("2")}, []string{changeC}, "_id 2"},
	"a delete of a deleted document":      {justC, []string{deleteID("2")}, []string{deleteAllOfC}, "_id 2"},
	"an insert of a taken _id":            {justC, []string{insertIDs("77")}, []string{insertIDs("77")}, "77"},
	"an insert into a dropped collection": {justC, dropC, []string{insertIDs("3")}, "dropped"},
	"an index on a dropped collection":    {justC, dropC, []string{indexA}, "dropped"},
	"a rename of a dropped collection":    {justC, dropC, []string{renameCommand("c", "d")}, "dropped"},
	"an insert against a unique index":    {justC, []string{indexC(uniqueA)}, []string{insertIDs("3")}, "unique"},
	"an update of a capped document":      {cappedC, []string{deleteID("3")}, []string{changeC}, "missing"},
	"an insert of a taken capped _id":     {cappedC, []string{insertIDs("77")}, []string{insertIDs("77")}, "77"},
	"an update inside a changed field": {
		[]string{`{"insert": "c", "documents": [{"_id": 1, "a": {"b": 1}, "pad": "$pad"}]}`},
		[]string{updateID("1", `{"$set": {"a": 5}}`)}, []string{updateID("1", `{"$inc": {"a.b": 1}}`)}, "",
	},
}

func TestDriftStopsTheRunAndRepairResumesIt(t *testing.T) {
	for name, d := range drifts {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.play("db", d.setUp...)
			p.catchUp()
			p.target.play("db", d.target...)
			p.source.play("db", d.source...)

			p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

			status := p.status()
			assert.Equal(t, "failed", status.State)
			for _, word := range []string{"db.c", "pcsm repair", d.mentions} {
				assert.Contains(t, status.Error, word)
			}
			p.exits(invoke.ExitNeedsPerson, "once")
			p.run("repair")
			p.source.play("db", insertIDs("100"))
			p.catchUp()
			p.requireCopy()
		})
	}
}

func TestDriftAheadOfTheCloneStopsTheRun(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.leaveCloneUnfinished()
	p.target.play("db", insertIDs("90"))

	result := p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Contains(t, result.Stderr, "_id 90")
	p.run("repair")
	p.catchUp()
	p.requireCopy()
}

func TestDriftThatAPersonUndoesNeedsNoRepair(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)
	p.catchUp()
	p.target.play("db", insertIDs("3"))
	p.source.play("db", insertIDs("3"), changeC)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	p.target.play("db", deleteID("3"))
	p.run("resume", "--from-failure")

	p.catchUp()
	p.requireCopy()
}

func TestANewCollectionDoesNotOverwriteTheTargetsOwn(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillD)
	p.catchUp()
	p.target.play("db", insertIDs(`"own"`))
	p.source.play("db", fillC)

	result := p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Contains(t, result.Stderr, "db.c")
	assert.Contains(t, result.Stderr, "--drop-existing")
	p.exits(invoke.ExitNeedsPerson, "repair")
	assert.EqualValues(t, 1, p.target.count("db.c", `{"_id": "own"}`))
	p.run("repair", "--drop-existing")
	p.requireCopy()
}
