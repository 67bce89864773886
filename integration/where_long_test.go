//go:build long

package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAPauseThatIsReachedLateBringsInWhatHadEntered(t *testing.T) {
	p := newPair(t)
	p.source.insertTenants(0, 100)
	p.catchUp(tenant42, "--delay=3m")
	p.source.play("db", updateID("7", `{"$set": {"tenant": 42}}`), `{"drop": "c"}`)
	time.Sleep(35 * time.Second) // Within half a minute, any batch is followed by a sweep of its marks.

	p.run("pause", "--before", p.pending()[0].TS)

	assert.Equal(t, "paused", p.status().State)
	assert.ElementsMatch(t, []string{"7", "42"}, p.target.ids("db.c"))
}
