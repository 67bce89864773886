package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// replicateSuspended replicates all that pcsm suspends: unique and TTL indexes, and the two kinds of expiry.
func (p *pair) replicateSuspended() {
	p.t.Helper()
	p.source.do("db", `{"create": "series", "timeseries": {"timeField": "t"}, "expireAfterSeconds": 3600}`,
		`{"create": "clustered", "clusteredIndex": {"key": {"_id": 1}, "unique": true}, "expireAfterSeconds": 3600}`)
	p.replicateConstraints()
	p.source.do("db", `{"createIndexes": "both", "indexes": [{"name": "plain", "key": {"a": 1}}, {"name": "unique", "key": {"a": 1}, "unique": true}]}`)
	p.catchUp()
}

func TestResetGivesBackWhatWasSuspended(t *testing.T) {
	t.Parallel()
	for name, reset := range map[string]func(*pair){
		"reset":          func(p *pair) { p.run("reset") },
		"reset recovery": func(p *pair) { p.withURIs(unreachableURI(p.t), p.pcsm.Target).run("reset", "recovery") },
		"reset-state":    func(p *pair) { p.serveAPI("--reset-state").status() },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.replicateSuspended()

			reset(p)

			p.requireFinalCopy()
		})
	}
}

func TestAResetThatIsKilledIsFinishedByTheNextResetOrStart(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(*pair){
		"reset": func(p *pair) { p.run("reset", "--force") },
		"start": func(p *pair) {
			p.source.do("other", `{"create": "c"}`)
			p.run("start", "--include-namespaces=other")
			p.catchUp("--instance-id=killed")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.replicateSuspended()
			awaitHit, clear := p.target.failCommands(appName, nil, bson.M{"errorCode": 6}, "collMod")
			reset := p.start("reset", "--instance-id=killed")
			awaitHit()
			reset.Kill()
			clear()
			assert.Equal(t, "idle", p.status().State)

			finish(p)

			p.requireFinalCopy()
		})
	}
}

func TestResetNamesAnIndexThatItCannotRestoreAndTriesAgain(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.target.insert("db.c", `{"_id": "stray", "email": "a"}`)

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "reset").Stderr, "email on db.c")
	assert.Equal(t, "idle", p.status().State)

	p.target.play("db", deleteID(`"stray"`))
	p.run("reset")
	p.requireFinalCopy()
}

func TestResetLeavesAPromotedTargetAsItsApplicationsHaveMadeIt(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.run("finalize")
	p.target.do("db", `{"dropIndexes": "c", "index": "email"}`)
	before := p.target.now()

	p.run("reset")

	assert.Empty(t, p.target.writesSince(before, `^db\.`))
}

func TestACapThatWasLeftOpenIsGivenBack(t *testing.T) {
	t.Parallel()
	for _, ending := range [][]string{{"finalize", "--without-source"}, {"reset"}} {
		t.Run(ending[0], func(t *testing.T) {
			p := newPair(t)
			p.source.do("db", createCapped(`"size": 4096, "max": 10`))
			p.source.insert("db.c", `{"_id": 1}`)
			p.catchUp()
			limits := func() bson.Raw {
				return p.target.do("db", `{"listCollections": 1}`).Lookup("cursor", "firstBatch", "0", "options").Document()
			}
			p.source.insert("db.c", `{"_id": 2}`)
			_, clear := p.target.failCommands(appName, nil, bson.M{"errorCode": 2, "namespace": "db.c"}, "insert")
			p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
			clear()
			require.Greater(t, limits().Lookup("size").AsInt64(), int64(4096))

			p.withURIs("", p.pcsm.Target).run(ending...)

			assert.EqualValues(t, 4096, limits().Lookup("size").AsInt64())
			assert.EqualValues(t, 10, limits().Lookup("max").AsInt64())
		})
	}
}
