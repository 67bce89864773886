//go:build long

package integration

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAKilledMemberExpiresAndALiveOneDoesNot(t *testing.T) {
	r := newPair(t).beginTrial()
	live := r.launchActive("live", endlessTTL)
	killed := r.launchMember("killed")

	killed.Kill()

	r.await("only the live member is shown", func() bool { return maps.Equal(r.rolesByInstance(), map[string]string{"live": "ACTIVE"}) })
	r.await("the dead one's record is gone", func() bool { return r.target.count(stateDatabase+".members", `{}`) == 1 })
	r.requireIntact(live)
}

func TestALoneInstanceThatStepsDownTakesTheLeaseAgain(t *testing.T) {
	r := newPair(t).beginTrial()
	lone := r.launchActive("lone", endlessTTL)
	term := r.leaseNow().Term

	assert.Contains(t, r.run("stepdown").Stdout, "lone")

	r.awaitProgress(lone)
	assert.Equal(t, leaseDocument{Term: term + 1, InstanceID: "lone", Unreleased: true}, r.leaseNow())
	r.requireIntact(lone)
	assert.Contains(t, r.run("stepdown").Stdout, "No instance holds the lease")
}
