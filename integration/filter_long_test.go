//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestShortRunsGetPastMoreExcludedWritesThanOneCanScan(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.kept", `{"_id": "before"}`)
	p.catchUp("--exclude-namespaces=db.noise")
	p.source.insertNumbered("db.noise", 0, 1_200_000, 0)
	p.source.insert("db.kept", `{"_id": "after"}`)

	// How many runs it takes depends on the machine.
	var reached bson.Timestamp
	for stuck := 0; p.target.count("db.kept", `{}`) < 2; stuck++ {
		require.Less(t, stuck, 10, "short runs do not move the checkpoint")
		if at := p.shortRun("--run-for=2s").Status.LastReplicatedOpTime.TS.Timestamp; at.After(reached) {
			reached, stuck = at, 0
		}
	}
	p.catchUp()
	p.requireCopyOf("db.kept")
}
