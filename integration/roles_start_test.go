package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/invoke"
)

// startSlowly returns a run that has found the lease free, and is still checking the source.
func (p *pair) startSlowly(args ...string) (slow *invoke.Invocation, goOn func()) {
	p.t.Helper()
	hold := p.source.newLink()
	hold.Cut()
	leaseReads := func() int64 {
		return p.target.do("admin", `{"top": 1}`).Lookup("totals", stateDatabase+".lease", "total", "count").AsInt64()
	}
	before := leaseReads()
	slow = p.withURIs(hold.URI(), p.pcsm.Target).start(append([]string{"once", "--json", "--instance-id=slow", endlessTTL}, args...)...)
	p.await("it has read the lease", func() bool { return leaseReads() > before })
	return slow, func() { require.NoError(p.t, hold.Heal()) }
}

func TestALeaseThatIsTakenWhileARunChecksTheSourceStaysTaken(t *testing.T) {
	p := newOwnPair(t, oneMember, oneMember)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	slow, goOn := p.startSlowly()

	p.launchActive("quick", endlessTTL)
	taken := p.leaseNow()
	goOn()

	assert.Equal(t, "STANDBY", p.report(p.waitFor(invoke.ExitDone, slow)).Role)
	assert.Equal(t, taken, p.leaseNow())
}

func TestALeaseThatIsTakenAndReleasedWhileARunChecksTheSourceIsFree(t *testing.T) {
	p := newOwnPair(t, oneMember, oneMember)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	slow, goOn := p.startSlowly("--until-caught-up")

	p.catchUp()
	released := p.leaseNow()
	goOn()

	p.waitFor(invoke.ExitDone, slow)
	assert.Equal(t, leaseDocument{Term: released.Term + 1, InstanceID: "slow"}, p.leaseNow())
}

// A run opens its stream by what its first check has read, which others can change before it has the lease.
func TestARunGoesByWhatHasChangedSinceItsFirstCheck(t *testing.T) {
	for name, change := range map[string]func(*pair){
		"the checkpoint": func(p *pair) { p.catchUp() },
		"the selection":  func(p *pair) { p.run("amend", "--include-namespaces=db.*") },
		"the replication": func(p *pair) {
			p.run("reset")
			p.run("start", "--drop-existing")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newOwnPair(t, oneMember, oneMember)
			p.source.insert("db.c", `{"_id": 1}`)
			p.source.insert("db.other", `{"_id": 1}`)
			if name == "the checkpoint" {
				p.catchUp()
			} else {
				p.catchUp("--include-namespaces=db.c")
			}
			p.source.insert("db.c", `{"_id": 2}`)
			slow, goOn := p.startSlowly("--run-for=1h")

			change(p)
			goOn()
			p.awaitDocument("db.c", `{"_id": 2}`)
			p.awaitDocument("db.other", `{"_id": 1}`)
			p.source.insert("db.other", `{"_id": 2}`)
			p.awaitDocument("db.other", `{"_id": 2}`)

			assert.NotContains(t, p.terminate(invoke.ExitDone, slow).Stderr, "will try again")
			p.requireCopy()
		})
	}
}

func TestARunThatIsPausedWhileItChecksTheSourceWritesNothing(t *testing.T) {
	p := newOwnPair(t, oneMember, oneMember)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.source.insert("db.c", `{"_id": 2}`)
	slow, goOn := p.startSlowly()

	p.run("pause")
	goOn()

	p.waitFor(invoke.ExitDone, slow)
	assert.EqualValues(t, 1, p.target.count("db.c", `{}`))
}

// leaveCommandRunning stands for a write that a released holder has given up on. It is in a slot's session, and holds no lock that a fence would wait for.
func (p *pair) leaveCommandRunning() (ended <-chan error) {
	p.t.Helper()
	session, err := p.target.Client.StartSession()
	require.NoError(p.t, err)
	_, err = p.target.collection(stateDatabase+".checkpoints").UpdateByID(p.t.Context(), "slot-1", bson.M{"$set": bson.M{"session": session.ID()}})
	require.NoError(p.t, err)
	outcome := make(chan error, 1)
	go func() {
		sleep := bson.D{{Key: "sleep", Value: 1}, {Key: "lock", Value: "none"}, {Key: "secs", Value: 60}}
		outcome <- p.target.Client.Database("admin").RunCommand(mongo.NewSessionContext(p.t.Context(), session), sleep).Err()
	}()
	p.await("the command runs", func() bool { return len(p.target.operations(`{"command.sleep": 1}`)) > 0 })
	return outcome
}

func TestARunKillsWhatAReleasedHolderHasLeftRunning(t *testing.T) {
	t.Run("in a session that its first check has seen", func(t *testing.T) {
		p := newOwnPair(t, oneMember, oneMember)
		p.source.insert("db.c", `{"_id": 1}`)
		p.catchUp()
		ended := p.leaveCommandRunning()

		p.catchUp()

		assert.ErrorContains(t, <-ended, "interrupted")
	})
	t.Run("in one that it has not", func(t *testing.T) {
		p := newOwnPair(t, oneMember, oneMember)
		p.source.insert("db.c", `{"_id": 1}`)
		p.catchUp()
		slow, goOn := p.startSlowly("--until-caught-up")
		ended := p.leaveCommandRunning()

		goOn()

		p.waitFor(invoke.ExitDone, slow)
		assert.ErrorContains(t, <-ended, "interrupted")
	})
}

func TestEveryKindOfRunLeavesTheHistoryItsLatestThousandEvents(t *testing.T) {
	const kept = 1000
	for name, run := range map[string]func(*pair){
		"one that works": func(p *pair) { p.catchUp() },
		"one that cannot reach the source": func(p *pair) {
			gone := p.source.newLink()
			gone.Cut()
			p.withURIs(gone.URI(), p.pcsm.Target).exits(invoke.ExitFailed, "once", "--run-for=1s")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insert("db.c", `{"_id": 1}`)
			p.catchUp()
			old := make([]bson.M, 2*kept)
			for n := range old {
				old[n] = bson.M{"kind": "ancient", "order": bson.Timestamp{T: 1, I: uint32(n + 1)}}
			}
			_, err := p.target.collection(stateDatabase+".history").InsertMany(t.Context(), old)
			require.NoError(t, err)

			run(p)

			events := p.historyEvents()
			require.Len(t, events, kept)
			assert.Equal(t, "invocation", events[len(events)-1].Kind)
			assert.EqualValues(t, 1, p.target.count(stateDatabase+".history", `{"kind": "released", "term": 1}`), "the latest must stay")
		})
	}
}
