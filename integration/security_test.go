package integration

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// awkwardPassword has the characters that a connection string must escape. Its parts are easy to find in any spelling.
const awkwardPassword = "hushA@hushB:hushC%hushD/hushE"

var (
	secured = cluster.Options{Auth: true, TLS: true}
	// These are the roles that the docs name.
	sourceRoles = []string{"readAnyDatabase", "backup"}
	targetRoles = []string{"readWriteAnyDatabase", "dbAdminAnyDatabase"}
)

// scramUser adds a user with awkwardPassword, and returns its connection string.
func (s side) scramUser(name string, roles ...string) string {
	s.t.Helper()
	uri, err := s.CreateUser(s.t.Context(), name, awkwardPassword, roles...)
	require.NoError(s.t, err)
	return uri
}

// certifiedUser adds a user who is known by a certificate, and returns its connection string.
func (s side) certifiedUser(name string, roles ...string) string {
	s.t.Helper()
	file, subject, err := s.ClientCertificate(name)
	require.NoError(s.t, err)
	granted := make([]bson.M, len(roles))
	for n, role := range roles {
		granted[n] = bson.M{"role": role, "db": "admin"}
	}
	create := bson.D{{Key: "createUser", Value: subject}, {Key: "roles", Value: granted}}
	require.NoError(s.t, s.Client.Database("$external").RunCommand(s.t.Context(), create).Err())
	return s.URIAs(nil, "authMechanism=MONGODB-X509", "tlsCertificateKeyFile="+file)
}

// asDocumentedUsers returns a pair whose pcsm has only the documented roles.
func (p *pair) asDocumentedUsers(add func(side, string, ...string) string) *pair {
	p.t.Helper()
	return p.withURIs(add(p.source, "pcsm", sourceRoles...), add(p.target, "pcsm", targetRoles...))
}

// playEveryKind makes a collection of each kind in a new database, and changes it in each way that needs a privilege.
func (s side) playEveryKind(database string) {
	s.t.Helper()
	const measurement = `{"insert": "series", "documents": [{"at": {"$date": "2099-01-01T00:00:00Z"}, "sensor": 1}]}`
	s.do(database,
		`{"create": "series", "timeseries": {"timeField": "at", "metaField": "sensor"}, "expireAfterSeconds": 86400}`, measurement, measurement,
		`{"createIndexes": "series", "indexes": [{"name": "s", "key": {"sensor": -1}}]}`,
		`{"create": "gone", "timeseries": {"timeField": "at"}}`, `{"drop": "gone"}`,
		`{"create": "capped", "capped": true, "size": 4096, "max": 2}`, `{"insert": "capped", "documents": [{}, {}, {}]}`,
		`{"collMod": "capped", "cappedMax": 5}`,
		fillC, everyIndexType, `{"dropIndexes": "c", "index": "sparse"}`, `{"collMod": "c", "validator": {"a": {"$gt": 100}}}`,
		viewOfC, `{"collMod": "v", "viewOn": "c", "pipeline": []}`, `{"create": "w", "viewOn": "c"}`, `{"drop": "w"}`,
		fillD, `{"convertToCapped": "d", "size": 4096}`, `{"insert": "e", "documents": [{}]}`, `{"insert": "f", "documents": [{}]}`)
	s.do("admin",
		`{"renameCollection": "`+database+`.e", "to": "`+database+`.f", "dropTarget": true}`,
		`{"renameCollection": "`+database+`.f", "to": "`+database+`_other.f"}`)
}

// migrate goes through every command and every kind of collection.
func (p *pair) migrate() {
	p.t.Helper()
	p.source.playEveryKind("cloned")
	p.source.playEveryKind("dropped")
	p.run("check")
	r := p.beginTrial()
	p.source.playEveryKind("streamed")
	p.source.do("dropped", `{"dropDatabase": 1}`)
	p.catchUp()
	p.run("verify")
	r.stopWriters()
	p.catchUp()
	p.requireCopy()

	p.target.do("cloned", `{"delete": "c", "deletes": [{"q": {}, "limit": 1}]}`, `{"insert": "capped", "documents": [{}]}`,
		`{"delete": "series", "deletes": [{"q": {}, "limit": 0}]}`, `{"drop": "v"}`)
	p.exits(invoke.ExitNeedsPerson, "verify")
	p.run("repair")
	p.run("finalize")
	p.requireFinalCopy()
	p.run("reset")
}

func TestTheDocumentedRolesAreEnoughWithSCRAMOverTLS(t *testing.T) {
	newOwnPair(t, secured, secured).asDocumentedUsers(side.scramUser).migrate()
}

func TestBadCredentialsAreNamedAndNoPasswordIsShown(t *testing.T) {
	root := newOwnPair(t, cluster.Options{Auth: true}, cluster.Options{Auth: true})
	root.source.insert("db.c", `{}`)
	metrics := root.pushMetrics()
	root.pcsm.Env = append(root.pcsm.Env, "PCSM_LOG_LEVEL=trace")
	p := root.asDocumentedUsers(side.scramUser)
	source, target := p.pcsm.Source, p.pcsm.Target
	var shown []string
	expect := func(p *pair, code int, words string, args ...string) {
		t.Helper()
		output := p.exits(code, args...).Output()
		assert.Contains(t, output, words)
		shown = append(shown, output)
	}

	escaped := url.UserPassword("pcsm", awkwardPassword).String()
	for _, password := range []string{"hushA@hushB", "hushA:hushB", "hushA%hushB", "hushA/hushB"} {
		unescaped := strings.Replace(source, escaped, "pcsm:"+password, 1)
		expect(p.withURIs(unescaped, target), invoke.ExitUsage, "%40", "once")
	}
	wrong := func(uri string) string { return strings.Replace(uri, "hushE", "hushF", 1) }
	expect(p.withURIs(wrong(source), target), invoke.ExitNeedsPerson, "source", "once")
	expect(p.withURIs(source, wrong(target)), invoke.ExitNeedsPerson, "target", "once")
	expect(p.withURIs(p.source.URIAs(nil), target), invoke.ExitNeedsPerson, "readAnyDatabase", "once")
	expect(p.withURIs(p.source.URIAs(nil), target), invoke.ExitNeedsPerson, "under: privileges", "check")
	expect(p.withURIs(source, p.target.URIAs(nil)), invoke.ExitNeedsPerson, "readWriteAnyDatabase", "once")
	expect(p.withURIs(p.source.scramUser("monitor", "clusterMonitor"), target), invoke.ExitNeedsPerson, "readAnyDatabase", "once")
	expect(p.withURIs(source, p.target.scramUser("writer", "readWriteAnyDatabase")), invoke.ExitNeedsPerson, "collMod", "once")
	expect(p.withURIs(source, p.target.scramUser("reader", "readAnyDatabase")), invoke.ExitNeedsPerson, "insert", "once")
	expect(p, invoke.ExitUsage, "", "once", source)

	files := fstest.MapFS{"source": {Data: []byte(source + "\n")}, "target": {Data: []byte(target + "\r\n")}}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	expect(p.withURIs("", ""), invoke.ExitDone, "ACTIVE", "once", "--until-caught-up",
		"--source-file="+filepath.Join(dir, "source"), "--target-file="+filepath.Join(dir, "target"))
	p.requireCopy()
	for _, args := range [][]string{{"--help"}, {"once", "--help"}, {"check"}, {"status"}, {"status", "--json"}, {"history", "--json"}} {
		expect(p, invoke.ExitDone, "", args...)
	}
	for _, series := range metrics.scrape() {
		shown = append(shown, series.String())
	}
	shown = append(shown, p.target.writesSince(bson.Timestamp{}, "^"+stateDatabase)...)

	for _, text := range shown {
		assert.NotContains(t, text, "hush")
	}
}
