//go:build long

package integration

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// keepState returns a function that puts pcsm's state back to what it is now. The lease stays, so that terms go on rising.
func (s side) keepState() (putBack func()) {
	kept := map[string][]bson.Raw{}
	for _, name := range []string{"replication", "checkpoints", "catalog", "ranges"} {
		kept[stateDatabase+"."+name] = s.find(stateDatabase+"."+name, bson.M{})
	}
	return func() {
		s.t.Helper()
		for namespace, documents := range kept {
			_, err := s.collection(namespace).DeleteMany(s.t.Context(), bson.M{})
			if err == nil && len(documents) > 0 {
				_, err = s.collection(namespace).InsertMany(s.t.Context(), documents)
			}
			require.NoError(s.t, err)
		}
	}
}

// killMigration kills a run when stop returns, and waits for what it had sent.
func (p *pair) killMigration(stop func(instance)) {
	p.t.Helper()
	victim := instance{p.named(victimApp).start("once", "--run-for=1h", endlessTTL, oneID), "scheduled"}
	stop(victim)
	victim.Kill()
	p.letGo(victim, syscall.SIGKILL)
}

// killMigrationAt kills a run at a command, of which it lets some pass first. The target then refuses that command.
func (p *pair) killMigrationAt(s stage, skip int) {
	p.t.Helper()
	const interrupted = 11601
	data := blocking(500)
	data["errorCode"] = interrupted
	if s.namespace != "" {
		data["namespace"] = s.namespace
	}
	awaitHit, clear := p.target.failCommands(victimApp, bson.M{"skip": skip}, data, s.command)
	defer clear()
	p.killMigration(func(instance) { awaitHit() })
}

func TestUpgradeSurvivesKillsInTheMigration(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	// Views are the cheapest way to a catalog that takes two transactions.
	for n := range 1050 {
		p.source.do(fmt.Sprint("views", n%20), fmt.Sprintf(`{"create": "v%d", "viewOn": "c"}`, n))
	}
	old.catchUp()
	p.source.play("db", changeC)
	old.catchUp()
	before, putBack := old.requireSameStatus("running"), p.target.keepState()
	begun := func() bool { return p.target.count(stateDatabase+".checkpoints", `{"_id": "control"}`) > 0 }
	recovers := func(from string) {
		t.Helper()
		t.Logf("killed %s, with %d catalog documents migrated", from, p.target.count(stateDatabase+".catalog", `{"phase": {"$exists": true}}`))
		if assert.True(t, begun(), from) {
			old.exits(invoke.ExitNeedsPerson, "once", oneID)
		}
		assert.Equal(t, totalsOf(before), totalsOf(p.status()), from)
		p.catchUp(oneID)
		p.assertMigrated()
		assert.Equal(t, totalsOf(before), totalsOf(p.status()), from)
	}

	p.killMigrationAt(stage{command: "update", namespace: stateDatabase + ".catalog"}, 0)
	recovers("at the catalog's first update")
	// Two commits are for the catalog, and the last sets the format.
	for commits := range 3 {
		putBack()
		p.killMigrationAt(stages["commit"], commits)
		assert.EqualValues(t, 1, p.target.count(replicationState, `{"format": 1}`), "after %d commits", commits)
		recovers(fmt.Sprintf("after %d commits", commits))
	}
	random := rand.New(rand.NewPCG(seed(t), 0))
	for range 4 {
		putBack()
		delay := time.Duration(random.Int64N(int64(100 * time.Millisecond)))
		p.killMigration(func(victim instance) {
			p.awaitRecord(victim, "checkpoints", `{"_id": "control"}`)
			time.Sleep(delay)
		})
		recovers("after " + delay.String())
	}

	p.source.play("db", changeC)
	p.finishUpgraded()
}
