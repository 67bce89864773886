//go:build long

package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKillOrAFreezeAtEachStageLosesNothing(t *testing.T) {
	t.Parallel()
	for blow, signal := range map[string]syscall.Signal{"kill": syscall.SIGKILL, "freeze": syscall.SIGSTOP} {
		for name, s := range stages {
			t.Run(blow+" at "+name, func(t *testing.T) { testStage(t, s, signal) })
		}
		t.Run(blow+" at finalize", func(t *testing.T) { testFinalizeStage(t, signal) })
	}
}

func testFinalizeStage(t *testing.T, signal syscall.Signal) {
	p := newPair(t)
	p.source.do("shop", `{"createIndexes": "users", "indexes": [
		{"key": {"email": 1}, "name": "email", "unique": true}, {"key": {"seen": 1}, "name": "seen", "expireAfterSeconds": 3600}]}`)
	p.source.insert("shop.users", `{"email": "a"}`, `{"email": "b"}`)
	r := p.beginTrial()
	r.stopWriters()
	last := r.mark()

	victim := r.stopAt(stage{command: "collMod"}, signal, "finalize")

	r.run("finalize")
	r.letGo(victim, signal)
	require.Equal(t, "finalized", r.status().State)
	r.requireFinalCopy()
	r.requireExactlyOnce(last)
}
