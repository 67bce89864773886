//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// These tests use servers that someone else has restricted, as Atlas does.

func TestEveryCommandWorksUnderNotablescan(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	forbidScans := func(on string) {
		for _, s := range []side{p.source, p.target} {
			s.do("admin", `{"setParameter": 1, "notablescan": `+on+`}`)
		}
	}
	play := func(db string) {
		forbidScans("false")
		p.source.playEveryKind(db)
		p.source.play(db+"_clustered", `{"create": "c", "clusteredIndex": {"key": {"_id": 1}, "unique": true}}`, insertIDs("1", "2"), deleteID("1"))
		p.source.insertNumbered(db+".large", 0, 20_000, 1000)
		forbidScans("true")
	}
	play("cloned")
	p.run("check")
	p.leaveCloneUnfinished()
	p.catchUp()
	play("streamed")
	p.catchUp()
	p.target.play("cloned_clustered", insertIDs("7"))
	p.target.insert("cloned.large", `{"_id": "stray"}`)

	p.exits(invoke.ExitNeedsPerson, "verify")
	for _, command := range []string{"repair", "verify", "status", "history", "cutover"} {
		p.run(command)
	}
	p.target.insert("cloned.large", `{"_id": "new"}`)
	p.turned().run("start")
	p.turned().catchUp()
	p.turned().run("cutover")

	forbidScans("false")
	p.requireFinalCopy()
}

func TestAServerThatLacksACommandIsRefusedBeforeAnyWrite(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	const commandNotFound, atlasError = 59, 8000
	for _, c := range []struct {
		at      side
		command string
		code    int
	}{{p.target, "killSessions", commandNotFound}, {p.target, "killSessions", atlasError}, {p.target, "dataSize", atlasError}, {p.source, "dataSize", atlasError}} {
		_, clear := c.at.failCommands(appName, nil, bson.M{"errorCode": c.code}, c.command)
		for _, command := range []string{"check", "start", "once"} {
			p.refusesUntouched([]string{c.command, "M10"}, command)
		}
		clear()
	}
}

// atlasUser has the privileges that Atlas documents for atlasAdmin, as far as they bear on pcsm, and those of a custom role.
func (s side) atlasUser(name string, custom ...string) string {
	s.t.Helper()
	privileges := []bson.M{{"resource": bson.M{"db": "", "collection": ""}, "actions": bson.A{"moveChunk", "splitChunk", "viewRole", "killAnyCursor"}}}
	if len(custom) > 0 {
		privileges = append(privileges, bson.M{"resource": bson.M{"cluster": true}, "actions": custom})
	}
	require.NoError(s.t, s.Client.Database("admin").RunCommand(s.t.Context(), bson.D{
		{Key: "createRole", Value: name}, {Key: "privileges", Value: privileges},
		{Key: "roles", Value: bson.A{"backup", "clusterMonitor", "dbAdminAnyDatabase", "enableSharding", "readWriteAnyDatabase"}},
	}).Err())
	return s.scramUser(name, name)
}

func TestAtlasPrivilegesSufficeForAMigration(t *testing.T) {
	p := newAuthenticatedPair(t)
	p.withURIs(p.source.scramUser("reader", "readAnyDatabase", "clusterMonitor", "backup"), p.target.atlasUser("admin")).migrate()
}

func TestAtlasPrivilegesSufficeForACutoverAndTheWayBack(t *testing.T) {
	p := newAuthenticatedPair(t)
	blocker := []string{"setUserWriteBlockMode", "bypassWriteBlockingMode"}
	p = p.withURIs(p.source.atlasUser("pcsm", blocker...), p.target.atlasUser("pcsm", blocker...))
	p.source.playEveryKind("db")
	p.catchUp("--protect-target")

	p.run("cutover")
	p.target.playEveryKind("later")
	p.turned().goBack(0)
	p.turned().run("cutover")

	p.requireFinalCopy()
	assert.True(t, p.target.isBlocked() && !p.source.isBlocked())
}

func TestOptionsOfAURIThatHaveNoEffectAreReported(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p = p.withURIs(p.source.URI("readPreferrence=secondary", "readConcernLevel=local"), p.target.URI("w=1", "readPreference=secondary", "retryWrites=true"))

	for _, output := range []string{p.run("check").Stdout, p.catchUp().Stderr} {
		for _, words := range []string{"ignores readpreferrence", "overrides readconcernlevel", "overrides w,", "overrides readpreference"} {
			assert.Contains(t, output, words)
		}
		assert.NotContains(t, output, "retrywrites")
	}
	p.requireCopy()
}
