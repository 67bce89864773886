package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const frozenApp = "pcsm-frozen"

// startToFreeze starts an invocation that the target can tell from all others.
func (p *pair) startToFreeze(args ...string) *invoke.Invocation {
	p.t.Helper()
	return p.withURIs(p.pcsm.Source, p.target.URI("appName="+frozenApp)).start(append([]string{"once", "--json"}, args...)...)
}

// freezeInTransaction starts an invocation, and stops it with SIGSTOP when it
// has inserted into db.c in a transaction that it has yet to commit.
func (p *pair) freezeInTransaction(args ...string) *invoke.Invocation {
	p.t.Helper()
	// The server must not end the transaction for the successor.
	p.target.setParameter("transactionLifetimeLimitSeconds", 3600)
	awaitInsert, release := p.target.hold("hangDuringBatchInsert", bson.M{"nss": "db.c"})
	frozen := p.startToFreeze(args...)
	awaitInsert()
	require.NoError(p.t, frozen.Signal(syscall.SIGSTOP))
	release()
	p.await("the frozen holder's transaction lies open", func() bool {
		return len(p.target.operations(`{"type": "idleSession", "transaction": {"$exists": true}, "appName": "`+frozenApp+`"}`)) > 0
	})
	return frozen
}

// thawAndRequireNoCommit lets a replaced holder go on, with news on the source that tempts it to write.
func (p *pair) thawAndRequireNoCommit(frozen *invoke.Invocation) report {
	p.t.Helper()
	p.source.insert("db.c", `{"_id": "after the takeover"}`)
	thawed := p.target.now()
	commits := func() []string { return p.target.writesSince(thawed, `^db\.|\.(checkpoints|ranges)$`) }

	require.NoError(p.t, frozen.Signal(syscall.SIGCONT))

	p.await("the old holder has ended or written", func() bool { return !frozen.Running() || len(commits()) > 0 })
	require.Empty(p.t, commits(), "the old holder committed after the takeover")
	return p.report(p.waitFor(invoke.ExitDone, frozen))
}

// The old holder's own deadline is an hour away, and its reads of the lease are
// held back. Frozen inside a transaction, it is stopped by the kill of its session.
// Frozen between two, it is stopped by nothing but the term in its next commit.
func TestAThawedHolderThatStillTrustsItsLeaseCommitsNothing(t *testing.T) {
	sameID := []string{"--lease-ttl=1h", "--instance-id=same"}
	for name, freeze := range map[string]func(*pair) *invoke.Invocation{
		"inside a transaction of the clone": func(p *pair) *invoke.Invocation {
			p.source.insert("db.c", `{"_id": "in flight"}`)
			return p.freezeInTransaction(sameID...)
		},
		"inside a transaction of the stream": func(p *pair) *invoke.Invocation {
			p.catchUp()
			p.source.insert("db.c", `{"_id": "in flight"}`)
			return p.freezeInTransaction(sameID...)
		},
		"between transactions": func(p *pair) *invoke.Invocation {
			p.catchUp()
			frozen := p.startToFreeze(sameID...)
			p.source.insert("db.c", `{"_id": "delivered"}`)
			p.awaitDocument("db.c", `{}`)
			require.NoError(p.t, frozen.Signal(syscall.SIGSTOP))
			return frozen
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.do("db", `{"create": "c"}`)
			frozen := freeze(p)

			// Neither a duplicate key nor a write that matches nothing may be what stops an old batch.
			p.source.do("db", `{"delete": "c", "deletes": [{"q": {"_id": "in flight"}, "limit": 1}]}`)
			p.catchUp(sameID...)
			p.requireCopy()
			p.target.fail("failCommand", nil, bson.M{
				"appName": frozenApp, "namespace": stateDatabase + ".lease",
				"failCommands":    bson.A{"find", "aggregate"},
				"blockConnection": true, "blockTimeMS": 1000,
			})

			assert.True(t, p.thawAndRequireNoCommit(frozen).Deposed)
			p.catchUp()
			p.requireCopy()
		})
	}
}

func TestAFrozenHolderIsReplacedWhenItsLeaseExpires(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "counter", "n": 0}`)
	p.catchUp()
	const increment = `{"update": "c", "updates": [{"q": {"_id": "counter"}, "u": {"$inc": {"n": 1}}}]}`
	p.source.do("db", increment)
	p.source.insert("db.c", `{"_id": "in flight"}`)
	frozen := p.freezeInTransaction("--lease-ttl=4s")
	p.source.do("db", increment)

	successor := p.report(p.catchUp("--json"))

	p.requireCopy()
	assert.EqualValues(t, 1, successor.Status.Lease.Failovers)
	assert.Less(t, p.thawAndRequireNoCommit(frozen).Term, successor.Term)
	p.catchUp()
	p.requireCopy()
}
