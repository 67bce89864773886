package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func TestRepairRewritesOnlyWhatDiffersAndSaysHowMuch(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 5000, 2000)
	p.catchUp()
	p.target.play("db", deleteID("10"), updateID("4000", `{}`), insertIDs("2500.5"))
	before := p.target.now()

	result := p.run("repair")

	assert.Contains(t, result.Stdout, "1 missing, 1 different, 1 extra")
	writes := regexp.MustCompile(`"ns": "db\.c"`).FindAllString(strings.Join(p.target.writesSince(before, `^db\.`), ""), -1)
	assert.Len(t, writes, 4, "an insert, a delete, and both for the different one")
	p.requireCopy()
	assert.Empty(t, p.sweep(invoke.ExitDone, "repair").Differences)
}

func TestRepairGoesOnAcrossAKillWhileTheSourceIsWritten(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{Documents: 2000})
	p.catchUp()
	p.target.do("shop", `{"delete": "items", "deletes": [{"q": {"_id": {"$mod": [3, 0]}}, "limit": 0}]}`,
		`{"update": "items", "updates": [{"q": {"_id": {"$mod": [3, 1]}}, "u": {"$set": {"log": 1, "detail": []}}, "multi": true}]}`)
	p.target.insertNumbered("shop.items", 2000, 300, 0)
	stop := p.keepWriting(w)

	p.interruptSweep("repair", func(status invoke.Status) invoke.Sweep { return status.Repair })
	assert.False(t, p.status().Level)
	p.catchUp("--instance-id=victim")

	assert.True(t, p.status().Repair.Completed)
	p.requireLevel(w)
	stop()
	p.catchUp()
	p.requireVerifiedCopy()
}

func TestRepairDropsAnAddedCollectionOnlyOnRequestAndNeverAnEarlierOne(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)
	p.target.insert("db.earlier", `{"_id": 1}`)
	p.catchUp("--exclude-namespaces=db.excluded")
	p.target.insert("db.excluded", `{"_id": 1}`)
	p.run("verify")
	p.target.insert("db.added", `{"_id": 1}`)

	assert.Equal(t, []string{"db.added catalog"}, differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))
	p.run("repair")
	assert.EqualValues(t, 1, p.target.count("db.added", `{}`))
	assert.Equal(t, []string{"db.added catalog"}, differencesOf(p.sweep(invoke.ExitDone, "repair", "--drop-existing")))

	p.run("verify")
	spared := func(namespace string) bool { return namespace == "db.earlier" || namespace == "db.excluded" }
	require.NoError(t, p.compare(compare.Options{BeforeFinalize: true, Ignored: spared}))
	assert.EqualValues(t, 2, p.target.count("db.earlier", `{}`)+p.target.count("db.excluded", `{}`))
}

func TestRepairCompletesAnUnfinishedClone(t *testing.T) {
	p := newPair(t)
	p.source.fillCapped(100)
	p.source.insertNumbered("db.plain", 0, 100, 0)
	p.leaveCloneUnfinished()
	p.source.insertNumbered("db.c", 1000, 5, 100)

	p.run("repair")

	p.catchUp()
	p.requireVerifiedCopy()
}
