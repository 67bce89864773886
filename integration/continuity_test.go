package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

var lostHistory = []string{"lost history", "finalize --without-source"}

// withAndWithoutTheBackupRole runs a test on clusters of its own, as a user who may read the source's oplog and as one who may not.
func withAndWithoutTheBackupRole(t *testing.T, test func(*pair)) {
	t.Parallel()
	for name, roles := range map[string][]string{"with backup": sourceRoles, "without backup": {"readAnyDatabase"}} {
		t.Run(name, func(t *testing.T) {
			// Without the role, pcsm waits for the server's own no-ops.
			p := newOwnPair(t, cluster.Options{Auth: true, MongodArgs: []string{"--setParameter", "periodicNoopIntervalSecs=1"}}, cluster.Options{})
			test(p.withURIs(p.source.scramUser("pcsm", roles...), p.pcsm.Target))
		})
	}
}

func (s side) initiateAgain(set *cluster.ReplicaSet) {
	s.t.Helper()
	require.NoError(s.t, s.InitiateAgain(s.t.Context(), set))
	s.awaitClient()
}

// backUp returns a function that restores a replica set to what it is now.
func (s side) backUp(set *cluster.ReplicaSet) (restore func()) {
	s.t.Helper()
	backup := s.t.TempDir()
	require.NoError(s.t, set.Backup(s.t.Context(), backup))
	return func() {
		s.t.Helper()
		require.NoError(s.t, set.Restore(s.t.Context(), backup))
		s.awaitClient()
	}
}

// restart makes a replica set of one member hold an election.
func (s side) restart(set *cluster.ReplicaSet) {
	s.t.Helper()
	require.NoError(s.t, set.Members[0].Restart(s.t.Context()))
	require.NoError(s.t, set.Members[0].StepUp(s.t.Context()))
	s.awaitClient()
}

func (p *pair) refusesLostHistory() {
	p.t.Helper()
	for _, args := range [][]string{{"once"}, {"once", "--until-caught-up"}, {"finalize"}, {"finalize", "--force"}, {"verify"}, {"repair"}} {
		p.refuses(lostHistory, args...)
	}
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "check").Stdout, "lost history")
}

func TestASourceThatWasInitiatedAgainIsRefused(t *testing.T) {
	withAndWithoutTheBackupRole(t, func(p *pair) {
		p.source.insertNumbered("db.c", 0, 100, 0)
		p.catchUp()
		p.source.insertNumbered("db.c", 100, 1000, 0)

		p.source.initiateAgain(p.source.ReplicaSet)
		p.refusesLostHistory()
		// Now its term is higher than before, as after any election.
		p.source.restart(p.source.ReplicaSet)
		p.refusesLostHistory()

		p.run("repair", "--force")
		p.catchUp()
		p.requireCopy()
	})
}

func TestARestoredSourceIsFollowedOnlyByForceAndNothingIsLost(t *testing.T) {
	withAndWithoutTheBackupRole(t, func(p *pair) {
		p.source.insert("db.c", `{"_id": "in the backup", "version": 1}`)
		p.catchUp()
		restore := p.source.backUp(p.source.ReplicaSet)
		p.source.insert("db.c", `{"_id": "lost 1"}`, `{"_id": "lost 2"}`)
		p.source.insert("db.lost", `{"_id": "lost 3"}`)
		p.source.play("db", updateID(`"in the backup"`, `{"$set": {"version": 2}}`))
		p.catchUp()

		restore()
		p.source.insert("db.c", `{"_id": "after the restore"}`)
		p.refusesLostHistory()
		p.refuses([]string{"delete 3 documents", "replace 1", "db.c, db.lost", "--force"}, "repair")
		requireNoWrite := p.watchForWrites()
		assert.Contains(p.t, p.run("repair", "--dry-run").Stdout, "1 missing, 1 different, 3 extra")
		requireNoWrite()

		assert.Contains(p.t, p.run("repair", "--force").Stderr, "delete 3 documents")
		p.requireCopy()
		assert.Equal(p.t, []string{"db.c in the backup", "db.c lost 1", "db.c lost 2", "db.lost lost 3"}, p.target.savedIDs())
		assert.EqualValues(p.t, 1, p.target.count(displacedDocuments, `{"document.version": 2}`))
		p.source.insert("db.c", `{"_id": "later"}`)
		p.catchUp()
		p.requireCopy()
	})
}

func TestARestoreFromBeforeTheReplicationBeganIsRefusedAndTheTargetCanBePromoted(t *testing.T) {
	withAndWithoutTheBackupRole(t, func(p *pair) {
		p.source.insert("db.c", `{"_id": "in the backup"}`)
		restore := p.source.backUp(p.source.ReplicaSet)
		p.source.insert("db.c", `{"_id": "lost by the restore"}`)
		p.catchUp()

		restore()
		p.source.insert("db.c", `{"_id": "after the restore"}`)

		p.refuses(lostHistory, "once", "--until-caught-up")
		p.run("finalize", "--without-source")
		assert.Equal(p.t, []string{"in the backup", "lost by the restore"}, p.target.ids("db.c"))
	})
}

func TestASourceThatIsOnlyRestartedIsFollowed(t *testing.T) {
	withAndWithoutTheBackupRole(t, func(p *pair) {
		for round := range 3 {
			p.source.insertNumbered("db.c", 10*round, 10, 0)
			p.catchUp()
			p.source.restart(p.source.ReplicaSet)
		}
		p.catchUp()
		p.requireCopy()
	})
}

func TestARunningHolderAppliesNothingFromASourceThatWasInitiatedAgain(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.insert("db.c", `{"_id": "copied"}`)
	p.catchUp()
	holder := p.start("once", "--run-for=1h", "--lease-ttl=1m")
	p.source.insert("db.c", `{"_id": "streamed"}`)
	p.awaitDocument("db.c", `{"_id": "streamed"}`)

	p.source.initiateAgain(p.source.ReplicaSet)
	p.source.insert("db.c", `{"_id": "after"}`)

	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, holder).Stderr, "lost history")
	assert.Equal(t, []string{"copied", "streamed"}, p.target.ids("db.c"))
}

// After all members have restarted, 6.0 with access control answers without a cluster time until it has its
// signing keys. The test prolongs that moment: it deletes the keys, and holds up the making of new ones.
func TestASourceWhoseMembersHaveAllJustRestartedIsWaitedFor(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "6.0", Members: 2, Auth: true}, cluster.Options{})
	p.source.insert("db.c", `{"_id": 0}`)
	p.catchUp()
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.do("admin", `{"grantRolesToUser": "root", "roles": ["__system"]}`, `{"delete": "system.keys", "deletes": [{"q": {}, "limit": 0}], "writeConcern": {"w": 2, "j": true}}`,
		`{"revokeRolesFromUser": "root", "roles": ["__system"], "writeConcern": {"w": 2, "j": true}}`)
	for _, member := range p.source.Members {
		member.Kill()
	}
	for _, member := range p.source.Members {
		require.NoError(t, member.Restart(t.Context()))
	}
	first := p.source.Members[0]
	var withoutKeys *cluster.Failpoint
	p.await("the member answers", func() bool {
		var err error
		withoutKeys, err = first.Fail(t.Context(), "disableKeyGeneration", nil, nil)
		return err == nil
	})
	require.NoError(t, first.StepUp(t.Context()))

	run := p.start("once", "--until-caught-up", "--run-for=50s")
	p.await("it has met the source", func() bool { return strings.Contains(run.Log(), "has just started") || !run.Running() })
	require.NoError(t, withoutKeys.Clear(t.Context()))

	assert.Contains(t, p.waitFor(invoke.ExitDone, run).Stderr, "has just started")
	p.source.awaitClient()
	p.requireCopy()
}

func TestAShardThatHasLostHistoryIsRefused(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Shards: 2}, cluster.Options{})
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.source.administer("db", splitAcross("c", `{"_id": 1}`, `{"_id": 50}`)...)
	home, away := p.source.homeAndAway("db")
	p.settle()
	p.source.restart(away)
	p.settle()

	// The last event of all is on the other shard.
	restore := p.source.backUp(away)
	p.source.insert("db.c", `{"_id": 1000}`)
	p.source.insert("db.c", `{"_id": -1}`)
	p.settle()
	restore()
	p.refuses(append([]string{away.Name}, lostHistory...), "once", "--until-caught-up")
	p.run("repair", "--force")
	assert.Equal(t, []string{"db.c 1000"}, p.target.savedIDs())

	p.source.insertNumbered("db.c", -1000, 900, 0)
	p.source.initiateAgain(home)
	p.refusesLostHistory()
	p.run("repair", "--force")
	p.finishSharded()
}

// insertFrom writes each document at the next cluster time, from a second that is still to come.
// It has a client of its own, since the harness's would pass that time on to a restored server.
func (s side) insertFrom(second uint32, namespace string, documents []bson.D) {
	s.t.Helper()
	ctx := s.t.Context()
	client, err := mongo.Connect(options.Client().ApplyURI(s.URI()))
	require.NoError(s.t, err)
	defer func() { assert.NoError(s.t, client.Disconnect(ctx)) }()
	// Without access control, a server checks no signature.
	gossip, err := bson.Marshal(bson.M{"$clusterTime": bson.M{
		"clusterTime": bson.Timestamp{T: second, I: 1}, "signature": bson.M{"hash": make([]byte, 20), "keyId": int64(0)},
	}})
	require.NoError(s.t, err)
	database, name, _ := strings.Cut(namespace, ".")
	require.NoError(s.t, client.UseSession(ctx, func(ctx context.Context) error {
		err := mongo.SessionFromContext(ctx).AdvanceClusterTime(gossip)
		for n := 0; err == nil && n < len(documents); n++ {
			_, err = client.Database(database).Collection(name).InsertOne(ctx, documents[n])
		}
		return err
	}))
}

func TestADivergedSourceWithAnEntryAtTheCheckpointIsRefused(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.insert("db.c", `{"_id": "in both histories"}`)
	p.catchUp()
	second := p.source.now().T + 600
	restore := p.source.backUp(p.source.ReplicaSet)
	p.source.insertFrom(second, "db.c", numberedDocuments(0, 20, 0))
	p.catchUp()
	checkpoint := p.status().LastReplicatedOpTime.TS.Timestamp

	// The election after the restore raises the term.
	restore()
	p.source.insertFrom(second, "db.c", numberedDocuments(1000, 100, 0))
	require.Len(t, p.source.find("local.oplog.rs", bson.M{"ts": checkpoint, "ns": "db.c"}), 1)

	p.refusesLostHistory()
	p.run("repair", "--force")
	p.requireCopy()
	assert.Len(t, p.target.savedIDs(), 20)
}
