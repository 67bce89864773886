//go:build long

package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// requireTheyGiveUp leaves instances of the last release alone with a migrated target, and a write that tempts them.
func (p *pair) requireTheyGiveUp(instances ...instance) {
	p.t.Helper()
	since := p.target.now()
	p.source.insert("db.c", `{"_id": "after the migration", "a": -1}`)
	for _, i := range instances {
		_ = i.Signal(syscall.SIGCONT) // It may be frozen, or have ended.
		result := p.wait(i.Invocation)
		assert.Contains(p.t, []int{invoke.ExitDone, invoke.ExitNeedsPerson}, result.ExitCode, "%s", result)
	}
	// They may still take the lease and stamp their term, before they read the state.
	assert.Empty(p.t, p.target.writesSince(since, `^(db|shop)\.|\.(replication|catalog|ranges)$`))
	p.assertMigrated()
}

func TestUpgradeLeavesRequestsToAnOldScheduledJob(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()

	p.run("pause")
	p.assertNotMigrated()
	p.source.play("db", changeC)
	old.run("once")
	assert.Zero(t, old.requireSameStatus("paused").EventsApplied)

	p.run("resume")
	p.assertNotMigrated()
	old.catchUp()
	p.requireCopy()

	p.target.play("db", deleteID("2"))
	holder := old.launchActive("old")
	assert.Equal(t, []string{"db.c missing 2"}, differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))
	p.assertNotMigrated()
	p.dismiss(holder)

	p.run("repair")
	p.finishUpgraded()
}

func TestUpgradeByACommandDeposesAnOldHolder(t *testing.T) {
	t.Parallel()
	for command, state := range map[string]string{"repair": "running", "finalize": "finalized", "reset --force": "idle"} {
		t.Run(command, func(t *testing.T) {
			p := newPair(t)
			old := p.lastRelease()
			p.fillEveryKind()
			old.catchUp()
			holder, standby := old.launchActive("holder"), old.launch("standby")

			p.run(strings.Fields(command)...)

			if state == "running" {
				p.requireCopy()
			} else {
				p.requireFinalCopy()
			}
			p.requireTheyGiveUp(holder, standby)
			assert.Equal(t, state, p.status().State)
		})
	}
}

// An idle server of the last release keeps a lease that it has, whatever the format becomes.
// So a start must hold the lease itself when it writes the format.
func TestUpgradeByAStartDeposesAnOldServerOnAnIdleTarget(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(release){
		"never used": func(release) {},
		"reset":      func(old release) { old.catchUp(); old.run("reset") },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			old := p.lastRelease()
			p.fillEveryKind()
			prepare(old)
			p.awaitActive(instance{old.start("--port=0", endlessTTL, "--instance-id=resident"), "resident"})

			p.run("start", "--drop-existing")

			assert.EqualValues(t, 1, p.target.count(replicationState, `{"format": 2}`), "the format is 2")
			run := p.report(p.catchUp("--json"))
			assert.Equal(t, "ACTIVE", run.Role)
			assert.Equal(t, run.Status.InitialSync.ClonedDocuments, run.DocumentsCopied, "the old server has cloned too")
			p.source.play("db", changeC)
			p.finishUpgraded()
		})
	}
}

func TestUpgradeByAHandOverUnderWritesLosesNothing(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	w := p.loadTrial(200)
	old.catchUp()
	r := p.trialOf(w)
	holder := old.launchActive("old")
	upgraded := r.launchMember("upgraded", endlessTTL)
	r.awaitProgress(holder, upgraded)
	r.assertNotMigrated()

	r.handOverTo(upgraded)

	r.awaitProgress(upgraded)
	r.stopWriters()
	last := r.mark()
	r.catchUp()
	r.dismiss(upgraded)
	events := r.source.eventsUpTo(r.before.LastReplicatedOpTime.TS.Timestamp, document(t, last))
	assert.Equal(t, events, r.status().EventsRead-r.before.EventsRead)
	r.requireTheyGiveUp(holder)
	r.finishUpgraded()
}

// The frozen holder trusts its lease for an hour, so only the fence stops it.
func TestUpgradeFencesAFrozenOldHolder(t *testing.T) {
	t.Parallel()
	for name, freeze := range map[string]func(*pair, instance){
		"between transactions": func(p *pair, holder instance) { p.signal(holder, syscall.SIGSTOP) },
		"inside a transaction": func(p *pair, holder instance) {
			p.target.setParameter("transactionLifetimeLimitSeconds", 3600)
			awaitInsert, release := p.target.hold("hangDuringBatchInsert", bson.M{"nss": "db.c"})
			p.source.insert("db.c", `{"_id": "in flight"}`)
			awaitInsert()
			p.signal(holder, syscall.SIGSTOP)
			release()
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			old := p.lastRelease()
			p.fillEveryKind()
			old.catchUp()
			holder := old.launchActive("scheduled")
			freeze(p, holder)

			p.catchUp(oneID)

			p.requireTheyGiveUp(holder)
			p.finishUpgraded()
		})
	}
}

func TestUpgradeLocksOutAnOldScheduledJob(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()
	p.catchUp()
	p.source.play("db", changeC)

	for _, args := range [][]string{
		{"once"}, {"once", "--until-caught-up"}, {"pause"}, {"verify"}, {"repair"}, {"finalize"}, {"finalize", "--without-source"}, {"start", "--drop-existing"},
	} {
		requireNoWrite := p.watchForWrites()
		old.exits(invoke.ExitNeedsPerson, args...)
		requireNoWrite()
	}

	p.finishUpgraded()
}
