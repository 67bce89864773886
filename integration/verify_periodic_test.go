package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

func TestAPeriodicVerifyIsSpreadAndPutsOffNothing(t *testing.T) {
	p := newPair(t)
	const documents = 60_000
	p.source.insertNumbered("db.c", 0, documents, 1000)
	p.catchUp("--verify-every=5m")
	p.await("a pass has begun", func() bool { p.shortRun(); return p.status().Verification.Documents > 0 })

	p.shortRun()
	p.catchUp()

	status := p.status()
	assert.Less(t, status.Verification.Documents, int64(documents))
	assert.Equal(t, "Replicating Changes", status.Info)
	p.target.play("db", deleteID("0"))
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "differences", "a cutover should verify everything anew")
}

func TestVerifyAndRepairTakeNamespacesAndSayWhere(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.many", 0, 300, 10)
	p.source.insert("db.c", `{"_id": 1, "a": {"b": [1, 2]}, "z": 1}`)
	p.source.insert("db.fine", `{"_id": 1}`)
	p.catchUp()
	p.target.play("db", updateID("1", `{"$set": {"a.b.1": 3, "z": 2}}`), `{"delete": "many", "deletes": [{"q": {}, "limit": 0}]}`)

	found := p.sweep(invoke.ExitNeedsPerson, "verify", "db.c")
	require.Len(t, found.Differences, 1)
	assert.Equal(t, "a.b.1", found.Differences[0].Field)
	assert.EqualValues(t, 1, p.sweep(invoke.ExitDone, "verify", "db.fine").Documents)
	assert.True(t, p.status().Differs, "a verify of another collection clears nothing")
	p.exits(invoke.ExitUsage, "verify", "db.typo")
	found = p.sweep(invoke.ExitNeedsPerson, "verify", "--all")
	assert.Len(t, found.Differences, 301)
	assert.Equal(t, "[{db.c 0 1 0} {db.many 300 0 0}]", fmt.Sprint(found.Collections))

	p.run("repair", "db.c")
	p.requireCopyBut("db.many")
	assert.Zero(t, p.target.count("db.many", `{}`))
	p.exits(invoke.ExitNeedsPerson, "finalize")
	p.run("repair")
	p.requireVerifiedCopyThroughFinalize()
}

func TestStatusCanBeWatched(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	file := filepath.Join(t.TempDir(), "pcsm.env")
	require.NoError(t, os.WriteFile(file, []byte("PCSM_TARGET_URI='"+p.pcsm.Target+"'\r\n"), 0o600))
	watch := p.withURIs("", "").start("status", "--watch", "--env-file", file)
	p.await("it shows the idle state", func() bool { return strings.Contains(watch.Answer(), "idle") })
	assert.NotContains(t, p.catchUp().Stderr, "STANDBY")
	p.await("it shows the change", func() bool { return strings.Contains(watch.Answer(), "just as the source was") })
	p.terminate(invoke.ExitDone, watch)
}
