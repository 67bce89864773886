//go:build long

package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

func TestTheDocumentedRolesAreEnoughWithX509(t *testing.T) {
	newOwnPair(t, secured, secured).asDocumentedUsers(side.certifiedUser).migrate()
}

// pcsm cannot make such a source write a no-op, so it waits for the server's own, which come every ten seconds.
func TestASourceUserWithoutBackupIsSlowerButExact(t *testing.T) {
	p := newOwnPair(t, secured, secured)
	p = p.withURIs(p.source.scramUser("pcsm", "readAnyDatabase"), p.target.scramUser("pcsm", targetRoles...))
	p.source.insert("db.c", `{}`)
	assert.Contains(t, p.run("check").Stdout, "backup")
	p.migrate()
}

func TestAServerThatIsNotTrustedIsNamed(t *testing.T) {
	p := newOwnPair(t, secured, secured)
	p.source.insert("db.c", `{}`)

	result := p.withURIs(p.source.URI("tlsCAFile="+p.target.CAFile()), p.pcsm.Target).exits(invoke.ExitFailed, "once")

	assert.Contains(t, result.Stderr, "source")
	assert.Contains(t, result.Stderr, "certificate")
}

func TestOnlyItsOwnUserCanEndAFrozenHoldersTransaction(t *testing.T) {
	p := newOwnPair(t, secured, secured).asDocumentedUsers(side.scramUser)
	p.target.setParameter("transactionLifetimeLimitSeconds", 3600)
	r := p.beginTrial()
	awaitInsert, release := r.target.hold("hangDuringBatchInsert", bson.M{"nss": markers})
	frozen := r.launchActive("frozen", shortestTTL)
	r.mark()
	awaitInsert()
	r.signal(frozen, syscall.SIGSTOP)
	release()

	stranger := r.withURIs(r.pcsm.Source, r.target.scramUser("stranger", targetRoles...)).launchActive("stranger")
	r.await("the takeover says why it waits", func() bool { return strings.Contains(stranger.Log(), "one database user") })
	require.Zero(t, r.target.count(markers, `{"_id": 1}`))
	r.terminate(invoke.ExitFailed, stranger.Invocation)

	successor := r.launchActive("successor", endlessTTL)
	r.awaitProgress(successor)
	r.signal(frozen, syscall.SIGCONT)
	r.awaitRecord(frozen, "members", `{"_id": "frozen", "role": "STANDBY"}`)
	r.requireIntact(frozen, successor)
}
