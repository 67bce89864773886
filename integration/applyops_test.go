package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

var mongoDB6 = cluster.Options{Version: "6.0"}

func applyOps(operations ...string) string {
	return `{"applyOps": [` + strings.Join(operations, ", ") + `]}`
}

func insertOperation(namespace string) string {
	return `{"op": "i", "ns": "` + namespace + `", "o": {"_id": "` + secret + `"}}`
}

// applyOpsWrites each change db.c, after fillC and the ones before.
var applyOpsWrites = []string{
	applyOps(insertOperation("db.c")),
	applyOps(`{"op": "u", "ns": "db.c", "o2": {"_id": 1}, "o": {"$v": 2, "diff": {"u": {"a": 7}}}}`),
	applyOps(`{"op": "n", "ns": "", "o": {}}`, `{"op": "d", "ns": "db.c", "o": {"_id": 2}}`),
	applyOps(`{"op": "c", "ns": "db.$cmd", "o": ` + applyOps(`{"op": "i", "ns": "db.c", "o": {"_id": 1, "replaced": true}}`) + `}`),
}

func TestApplyOpsOnMongoDB6StopsTheRunUntilARepair(t *testing.T) {
	owner := newOwnPair(t, cluster.Options{Version: "6.0", Auth: true}, mongoDB6)
	p := owner.withURIs(owner.source.scramUser("pcsm", sourceRoles...), owner.pcsm.Target)
	// Not even root may run every applyOps.
	p.source.do("admin", `{"grantRolesToUser": "root", "roles": ["__system"]}`)
	p.source.play("db", fillC)
	p.catchUp()

	for _, write := range applyOpsWrites {
		p.source.do("admin", write)

		p.requireStopUntilRepair("db.c", "applyOps")
		p.requireCopy()
		p.source.play("db", deleteID(`"later"`))
	}
}

func TestApplyOpsOnMongoDB6StopsARunThatIsUnderWay(t *testing.T) {
	p := newOwnPair(t, mongoDB6, mongoDB6)
	p.source.play("db", fillC)
	run := p.start("once", "--run-for=1h", "--include-namespaces=db")
	p.awaitDocument("db.c", `{"_id": 2}`)

	p.source.do("admin", applyOpsWrites[0])

	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, run).Stderr, "applyOps wrote to db.c")
}

func TestApplyOpsOnMongoDB6ThatDefinesAViewStopsTheRun(t *testing.T) {
	p := newOwnPair(t, mongoDB6, mongoDB6)
	p.source.play("db", fillC, viewOfC)
	p.catchUp()

	p.source.do("admin", applyOps(`{"op": "i", "ns": "db.system.views", "o": {"_id": "db.w", "viewOn": "c", "pipeline": []}}`))

	p.requireStopUntilRepair("db.system.views", "applyOps")
	p.requireCopy()
}

func TestFinalizeDoesNotOverlookApplyOpsOnMongoDB6(t *testing.T) {
	p := newOwnPair(t, mongoDB6, mongoDB6)
	p.source.play("db", fillC)
	p.catchUp()

	finalize := p.start("finalize")
	for finalize.Running() {
		p.source.do("admin", applyOpsWrites[0])
	}

	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, finalize).Stderr, "applyOps wrote to db.c")
	assert.Equal(t, "running", p.status().State)
}

func TestOnlyApplyOpsOfTheSelectionStopsARunOnMongoDB6(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "6.0", MongodArgs: []string{"--setParameter=ttlMonitorSleepSecs=1"}}, mongoDB6)
	w := p.load(workload.Workload{})
	p.source.play("db", fillC)
	p.source.insert("db.excluded", `{}`)
	p.catchUp("--exclude-namespaces=db.excluded")

	p.source.do("admin", applyOps(insertOperation("db.excluded"), `{"op": "n", "ns": "db.c", "o": {}}`), applyOps(),
		`{"applyOps": [`+insertOperation("db.c")+`], "allowAtomic": false}`)
	p.source.do("db", `{"drop": "excluded"}`, `{"aggregate": "c", "pipeline": [{"$out": "d"}], "cursor": {}}`,
		`{"createIndexes": "expiring", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 0}]}`)
	p.source.insert("db.expiring", `{"at": {"$date": "2001-01-01T00:00:00Z"}}`, `{"at": {"$date": "2002-01-01T00:00:00Z"}}`)
	p.source.insertNumbered("db.emptied", 0, 2000, 0)
	p.source.do("db", `{"delete": "emptied", "deletes": [{"q": {}, "limit": 0}]}`)
	p.source.playEveryKind("kinds")
	p.write(w, 200)
	p.await("the documents have expired", func() bool { return p.source.count("db.expiring", `{}`) == 0 })
	p.settle()

	p.requireVerifiedCopy()
}

func TestAUserWhoCannotReadTheOplogOfMongoDB6StillReplicates(t *testing.T) {
	owner := newOwnPair(t, cluster.Options{Version: "6.0", Auth: true}, mongoDB6)
	p := owner.withURIs(owner.source.scramUser("reader", "readAnyDatabase"), owner.pcsm.Target)
	p.source.play("db", fillC)
	run := p.start("once", "--run-for=1h")
	p.awaitDocument("db.c", `{"_id": 2}`)

	p.source.play("db", insertIDs("3"))

	p.awaitDocument("db.c", `{"_id": 3}`)
	p.terminate(invoke.ExitDone, run)
}
