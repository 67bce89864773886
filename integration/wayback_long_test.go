//go:build long

package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFailbackSurvivesKills(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]stage{
		"suspending": {command: "collMod"}, "evicting": {command: "delete", namespace: "db.c"}, "applying": {command: "update", namespace: "db.c"},
	} {
		t.Run(name, func(t *testing.T) {
			back := newReversiblePair(t).loseTheSource()
			// A small update may travel in a bulkWrite, where no failpoint can name its collection.
			back.source.do("db", updateID("5", `{"$set": {"large": "`+strings.Repeat("x", 300_000)+`"}}`))
			back.run("start", "--keep-existing")

			back.letGo(back.stopAt(s, syscall.SIGKILL, "once", "--until-caught-up"), syscall.SIGKILL)
			back.catchUp()

			back.requireVerifiedCopy()
			assert.Equal(t, lostWrites, back.target.savedIDs())
		})
	}
}
