//go:build long

package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

func TestRepairFindsByItselfThatTheOplogHasRolled(t *testing.T) {
	p := newShortOplogPair(t)
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.leaveCloneUnfinished(excludeNoise)
	p.source.play("db", changeC)
	p.rollOplog(func() {})

	p.run("repair")

	p.catchUp()
	p.requireCopyButNoise()
}

func TestRepairRefusesASourceWhoseHistoryIsBehindTheCheckpoint(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.play("db", fillC)
	server, backup := p.source.primary(), t.TempDir()
	require.NoError(t, server.Shutdown(t.Context()))
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir())))
	restart := func() {
		require.NoError(t, server.Restart(t.Context()))
		require.NoError(t, server.StepUp(t.Context()))
		p.await("the harness has reconnected", func() bool { return p.source.Client.Ping(t.Context(), nil) == nil })
	}
	restart()
	p.source.play("db", insertIDs(`"only the target will have this"`))
	p.catchUp()
	server.Kill()
	require.NoError(t, os.RemoveAll(server.DataDir()))
	require.NoError(t, os.CopyFS(server.DataDir(), os.DirFS(backup)))
	restart()

	p.refuses([]string{"reset"}, "repair")
}

// An event holds the _id three times over, so the server cannot send this one.
func TestAnEventTooLargeForAReplyStopsTheRunUntilRepair(t *testing.T) {
	p := newRoomyPair(t)
	p.source.play("db", fillC)
	p.catchUp()
	_, err := p.source.collection("db.c").InsertOne(t.Context(), documentOfSize(t, strings.Repeat("k", 100_000), "a", largestDocument-150_000))
	require.NoError(t, err)

	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	failure := p.status().Error
	require.Less(t, len(failure), 2048)
	assert.Contains(t, failure, "db.c")
	assert.Contains(t, failure, "pcsm repair")
	p.run("repair")
	p.requireVerifiedCopy()
}
