package integration

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func TestCheckPlansTheMigration(t *testing.T) {
	p := newAuthenticatedPair(t)
	p.source.insertNumbered("db.large", 0, 5000, 1000)
	p.source.insert("db.left", `{"_id": 1}`)
	stop := p.keepWriting(p.load(workload.Workload{}))
	p = p.asDocumentedUsers(side.scramUser)
	requireNoWrite := p.target.now()

	plan := p.run("check", "--exclude-namespaces=db.left").Stdout

	stop()
	assert.Empty(t, p.target.writesSince(requireNoWrite, "."))
	for _, line := range []string{
		`connection +the source is a round trip of \d`, `connection +the target is a round trip of \d`, `copied +db.large: 5.\d MB in 5,000 documents`,
		`not selected +db.left`, `writes a second, at which its oplog of 537 MB lasts \d`, `room .*the target has [\d.]+ .B free`, `clone time .* \d+s to \d+s .*assumes`,
	} {
		assert.Regexp(t, line, plan)
	}
	wrong := p.withURIs(p.source.URIAs(url.UserPassword("pcsm", "wrong")), p.pcsm.Target)
	assert.Regexp(t, `error +connection +the source does not accept the login\n +fix: check the user`, wrong.exits(invoke.ExitNeedsPerson, "check").Stdout)
}
