//go:build long

package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
)

// On 6.0 pcsm looks for lost views by listing databases, and one round trip for each would outlast a run.
func TestViewsInManyDatabasesOfADistantSourceDoNotHoldUpWrites(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "6.0"}, cluster.Options{})
	p.source.insert("db.c", `{"_id": 0}`)
	for n := range 150 {
		p.source.do(fmt.Sprint("tenant", n), viewOfC)
	}
	p.catchUp()
	l := p.newLinks()
	require.NoError(t, l.source.Delay(100*time.Millisecond))

	for round := 1; round <= 2; round++ {
		p.source.insertNumbered("db.c", round, 1, 0)

		p.through(l, linkedApp).run("once")

		require.EqualValues(t, round+1, p.target.count("db.c", `{}`))
	}
}
