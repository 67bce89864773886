//go:build long

package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

func TestABuildThatIsAbortedBetweenRunsIsReportedAndFailsTheThirdTime(t *testing.T) {
	p := newPair(t)
	release := p.beginHeldBuild(indexByA)
	// A run of this length sees the build under way for over a second, even if a busy server is slow to let it in.
	const ttl, warning = "--lease-ttl=6s", `(?i)(WARN|WRN).*aborted`
	abort := func() {
		require.True(t, p.target.isBuilding())
		p.target.do("db", `{"dropIndexes": "c", "index": "by_a"}`)
		p.await("the build has ended", func() bool { return !p.target.isBuilding() })
	}
	p.runOrStall(ttl)

	abort()
	assert.Regexp(t, warning, p.runOrStall(ttl).Stderr)

	verify := p.wait(p.start("verify", "--json"))
	assert.Equal(t, invoke.ExitNeedsPerson, verify.ExitCode, "verify passes without the index")
	assert.Regexp(t, `db\.c.*by_a`, fmt.Sprint(p.report(verify).Status.Verification.Differences))

	abort()
	assert.Regexp(t, warning, p.runOrStall(ttl).Stderr)

	abort()
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", ttl).Stderr, "aborted")
	status := p.status()
	assert.Equal(t, "failed", status.State)
	assert.Contains(t, status.Error, "db.c")

	release()
	p.run("resume", "--from-failure")
	p.catchUp()
	p.requireVerifiedCopy()
}
