package integration

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// firstCommands has each with the exit code that it has on a target without state.
var firstCommands = map[string]int{
	"reset": 0, "reset lease": 0, "reset members": 0, "reset recovery": 0, "--reset-state": 0,
	"status": 0, "history": 0, "check": 0, "start": 0, "stepdown": 0, "once --until-caught-up": 0,
	"unblock": 0, "cutover": 3, "amend --copy-users": 3, "pause": 3, "resume": 3, "finalize": 3, "finalize --without-source": 3, "verify": 3, "repair": 3, "repair --dry-run": 3,
}

// runAsFirst requires a command's exit code, and that the target can take a replication afterwards.
func (p *pair) runAsFirst(line string) {
	p.t.Helper()
	if line == "--reset-state" {
		server := p.serveAPI(line)
		assert.Equal(p.t, "running", server.command("/start", ""))
		p.terminate(invoke.ExitDone, server.Invocation)
	} else {
		p.exits(firstCommands[line], strings.Fields(line)...)
	}
	if p.status().State == "idle" {
		p.run("start")
	}
	p.settle()
	p.requireCopy()
}

func TestAShardedTargetTakesAResetFirstAndThenIsRepairedAndGivenBack(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{Shards: 2})
	p.source.do("first", `{"createIndexes": "c", "indexes": [{"name": "email", "key": {"email": 1}, "unique": true}]}`)
	p.runAsFirst("reset")
	p.run("reset")
	p.requireFinalCopy()

	require.NoError(t, errors.Join(p.source.Clean(t.Context()), p.target.Clean(t.Context())))
	savesWhatItReplaces(p)
}

func TestAnIndexThatOnlySomeShardsHaveIsReported(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Shards: 2}, cluster.Options{})
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.source.administer("db", splitAcross("c", `{"_id": 1}`, `{"_id": 50}`)...)
	// A mongos lists the indexes of the shard that has the first chunk.
	_, away := p.source.homeAndAway("db")
	p.source.shard(away).do("db", indexC(`{"name": "partial", "key": {"a": 1}}`))
	p.settle()

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "partial on db.c")

	status := p.status()
	assert.Equal(t, "finalized", status.State)
	require.Len(t, status.Finalization.UnsuccessfulIndexes, 1)
	index := status.Finalization.UnsuccessfulIndexes[0]
	assert.Equal(t, []string{"db.c", "partial", "inconsistent"}, []string{index.Namespace, index.IndexName, index.Type})
	assert.JSONEq(t, `{"a": 1}`, string(index.Keys))
	assert.Contains(t, index.Reason, "missing on source-shard")

	p.exits(invoke.ExitNeedsPerson, "finalize")
	p.source.shard(away).do("db", `{"dropIndexes": "c", "index": "partial"}`)
	p.run("finalize")
	assert.Empty(t, p.status().Finalization.UnsuccessfulIndexes)
}
