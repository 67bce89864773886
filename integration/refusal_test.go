package integration

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

// outsideServerDatabases matches every namespace but those that a server writes by itself.
const outsideServerDatabases = `^(?!admin\.|config\.)`

// refuses requires exit code 3, a message with all of the words, and no write to either cluster.
func (p *pair) refuses(words []string, args ...string) {
	p.t.Helper()
	source, target := p.source.now(), p.target.now()
	result := p.exits(invoke.ExitNeedsPerson, args...)
	for _, word := range words {
		assert.Contains(p.t, result.Stderr, word)
	}
	assert.Empty(p.t, p.source.writesSince(source, outsideServerDatabases), "a refusal wrote to the source")
	assert.Empty(p.t, p.target.writesSince(target, outsideServerDatabases), "a refusal wrote to the target")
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

func TestASourceRestoredFromABackupIsRefused(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.insert("db.c", `{"_id": "in the backup"}`)
	server, backup := p.source.primary(), t.TempDir()
	p.source.do("admin", `{"fsync": 1, "lock": true}`)
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir())))
	p.source.do("admin", `{"fsyncUnlock": 1}`)
	p.source.insert("db.c", `{"_id": "lost by the restore"}`)
	p.catchUp()

	server.Kill()
	require.NoError(t, os.RemoveAll(server.DataDir()))
	require.NoError(t, os.CopyFS(server.DataDir(), os.DirFS(backup)))
	require.NoError(t, server.Restart(t.Context()))
	require.NoError(t, server.StepUp(t.Context()))
	p.await("the harness has reconnected", func() bool { return p.source.Client.Ping(t.Context(), nil) == nil })
	// The restored source's clock has passed the checkpoint, as it will have in real life.
	p.source.insert("db.c", `{"_id": "after the restore"}`)

	p.refuses([]string{"reset"}, "once", "--until-caught-up")
}

func TestSwappedURIsAreRefused(t *testing.T) {
	version := cluster.Options{Version: programs.SourceVersion()} // so that neither side is the older
	p := newOwnPair(t, version, version)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	swapped := p.withURIs(p.pcsm.Target, p.pcsm.Source)

	swapped.refuses([]string{"finalize"}, "once")
	swapped.refuses([]string{"finalize"}, "start", "--drop-existing")

	p.run("finalize")
	p.target.insert("db.c", `{"_id": "written after the cutover"}`)
	swapped.run("start", "--drop-existing")
	swapped.catchUp()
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
