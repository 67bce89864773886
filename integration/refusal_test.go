package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
	"pcsm/integration/workload"
)

// outsideServerDatabases matches every namespace but those that a server writes by itself.
const outsideServerDatabases = `^(?!admin\.|config\.)`

// refuses requires exit code 3, a message with all of the words, and no write to either cluster.
func (p *pair) refuses(words []string, args ...string) invoke.Result {
	p.t.Helper()
	requireNoWrite := p.watchForWrites()
	result := p.exits(invoke.ExitNeedsPerson, args...)
	for _, word := range words {
		assert.Contains(p.t, result.Stderr, word)
	}
	requireNoWrite()
	return result
}

// watchForWrites returns a function that requires that neither cluster has been written since.
func (p *pair) watchForWrites() (requireNoWrite func()) {
	var sets []side
	for _, s := range []side{p.source, p.target} {
		if s.Config == nil {
			sets = append(sets, s)
		}
		for _, shard := range s.Shards {
			sets = append(sets, s.shard(shard))
		}
	}
	since := make([]bson.Timestamp, len(sets))
	for n, set := range sets {
		since[n] = set.now()
	}
	return func() {
		p.t.Helper()
		for n, set := range sets {
			assert.Empty(p.t, set.writesSince(since[n], outsideServerDatabases), "%s was written", set.Name)
		}
	}
}

// startCluster starts one more cluster for the test.
func startCluster(t *testing.T, o cluster.Options) side {
	t.Helper()
	started, err := cluster.Start(t.Context(), o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, started.Close()) })
	return side{started, t}
}

func TestOneClusterAsBothSidesIsRefused(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	same := p.withURIs(p.pcsm.Source, "mongodb://"+p.source.primary().Address()+"/?directConnection=true")

	same.refuses([]string{"cluster"}, "once")
	same.refuses([]string{"cluster"}, "start", "--drop-existing")
}

func TestAStandaloneServerIsRefused(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	standalone := startCluster(t, cluster.Options{Standalone: true, Version: programs.SourceVersion()})

	p.withURIs(standalone.URI(), p.pcsm.Target).refuses([]string{"source", "standalone"}, "once")
	p.withURIs(p.pcsm.Source, standalone.URI()).refuses([]string{"target", "standalone"}, "once")

	databases, err := standalone.Databases(t.Context())
	require.NoError(t, err)
	assert.Empty(t, databases)
}

func TestAnotherSourceOfTheSameNameIsRefused(t *testing.T) {
	p := newPair(t)
	other := startCluster(t, cluster.Options{Name: p.source.Name, Version: programs.SourceVersion()})
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	other.insert("db.c", `{"_id": 2}`)

	p.withURIs(other.URI(), p.pcsm.Target).refuses([]string{"source", "reset"}, "once")

	p.catchUp()
	p.requireCopy()
}

func TestDocumentsOnTheTargetAreReplacedOnlyByAnExplicitStart(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "new"}`)
	p.target.insert("db.c", `{"_id": "old"}`)
	wayOut := []string{"db.c", "start --drop-existing"}

	p.refuses(wayOut, "once")
	p.refuses(wayOut, "start")
	p.pcsm.Env = []string{"PCSM_DROP_EXISTING=true"}
	p.refuses(wayOut, "once")

	p.run("start")
	p.catchUp()
	p.requireCopy()
}

func TestASelectionThatMatchesNothingIsRefusedUnlessForced(t *testing.T) {
	p := newPair(t)
	p.refuses([]string{"--force"}, "once")
	p.source.insert("db.c", `{"_id": 1}`)
	p.refuses([]string{"--force"}, "once", "--exclude-namespaces=db.*")
	p.refuses([]string{"db.typo", "--force"}, "start", "--include-namespaces=db.c,db.typo")

	p.run("start", "--force", "--include-namespaces=db.later")

	p.source.insert("db.later", `{"_id": 1}`)
	p.catchUp()
	p.requireCopyOf("db.later")
}

func TestResetUnderALiveLeaseIsRefusedUnlessForced(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	holder := p.startHolder("holder")
	for _, args := range [][]string{{"reset"}, {"reset", "lease"}, {"reset", "members"}, {"reset", "recovery"}} {
		assert.Contains(t, p.exits(invoke.ExitNeedsPerson, args...).Stderr, "--force")
	}
	status := p.status()
	assert.Equal(t, "running", status.State)
	assert.Equal(t, "holder", status.Lease.Holder)

	p.run("reset", "--force")

	p.source.insert("db.c", `{"_id": 2}`)
	p.waitFor(invoke.ExitDone, holder)
	assert.Equal(t, "idle", p.status().State)
	assert.Zero(t, p.target.count("db.c", `{"_id": 2}`), "the holder wrote after the reset")
}

func TestStateOfAnotherProgramIsRefusedUntilReset(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.target.insert(stateDatabase+".checkpoints", `{"_id": "pcsm", "ts": {"$date": "2025-01-01T00:00:00Z"}, "data": {"state": "running"}}`)

	p.refuses([]string{"pcsm reset"}, "once")

	p.run("reset")
	p.run("start")
	p.catchUp()
	p.requireCopy()
}

func TestOtherToolsBookkeepingIsNeverSelected(t *testing.T) {
	p := newPair(t)
	bookkeeping := []string{"__mdb_internal_atlas.state", "mongosync_reserved_for_internal_use.resumeData"}
	p.source.insert("db.c", `{"_id": 1}`)
	for _, namespace := range bookkeeping {
		p.source.insert(namespace, `{"_id": "the source's"}`)
		p.target.insert(namespace, `{"_id": "the target's"}`)
	}

	assert.Contains(t, p.run("check").Stdout, "mongosync_reserved_for_internal_use")
	p.catchUp()
	p.run("verify")
	stop := p.keepWriting(p.load(workload.Workload{Database: "__mdb_internal_metrics"}))
	p.run("finalize")
	stop()

	assert.Contains(t, strings.Join(p.status().NotCopied, "; "), "__mdb_internal_atlas")
	for _, namespace := range bookkeeping {
		assert.Equal(t, []string{"the target's"}, p.target.ids(namespace))
	}
	p.exits(invoke.ExitUsage, "start", "--include-namespaces=__mdb_internal_atlas")
}

// refusesUntouched requires exit code 3 with all of the words, and a target that is still empty.
func (p *pair) refusesUntouched(words []string, args ...string) {
	p.t.Helper()
	result := p.exits(invoke.ExitNeedsPerson, args...)
	for _, word := range words {
		assert.Contains(p.t, result.Output(), word)
	}
	databases, err := p.target.Databases(p.t.Context())
	require.NoError(p.t, err)
	require.Empty(p.t, databases)
}
