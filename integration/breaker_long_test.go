//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/invoke"
)

// The stream commits all the while, so each failure comes after what looks like a recovery.
func TestAnIndexBuildThatAlwaysFailsLateSetsTheFailedState(t *testing.T) {
	r := newPair(t).beginCloneTrial(200)
	failure := blocking(3000)
	failure["errorCode"] = codeBadValue
	_, clear := r.target.failCommands(appName, nil, failure, "createIndexes")

	result := r.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	assert.Contains(t, result.Output(), "shop.items")
	assert.Equal(t, "failed", r.status().State)
	clear()
	r.run("resume", "--from-failure")
	r.requireIntact()
}

// Such a command takes minutes on a large index, and begins anew each time that it is sent.
func TestFinalizeWaitsForACommandThatOutlastsTheTTL(t *testing.T) {
	p := newPair(t)
	p.source.do("shop", `{"createIndexes": "users", "indexes": [{"key": {"email": 1}, "name": "email", "unique": true}]}`)
	p.catchUp()
	p.target.failCommands(appName, nil, blocking(5000), "collMod")

	result := p.run("finalize", shortestTTL)

	assert.NotContains(t, result.Stderr, "no progress")
	p.requireFinalCopy()
}
