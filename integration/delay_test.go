package integration

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

type pendingEvent struct {
	TS, Kind, Namespace string
	Count               int64
}

func (p *pair) pending() []pendingEvent {
	p.t.Helper()
	var answer struct{ Events []pendingEvent }
	require.NoError(p.t, json.Unmarshal([]byte(p.run("pending", "--json").Stdout), &answer))
	return answer.Events
}

func (p *pair) pendingKinds() (lines []string) {
	p.t.Helper()
	for _, event := range p.pending() {
		lines = append(lines, fmt.Sprint(event.Kind, " ", event.Namespace, " ", event.Count))
	}
	return lines
}

func timeText(at bson.Timestamp) string { return fmt.Sprintf("%d.%d", at.T, at.I) }

func TestADelayedTargetStaysThatFarBehindThroughKills(t *testing.T) {
	p := newPair(t)
	const delay = 4
	w := p.load(workload.Workload{})
	p.catchUp("--delay=4s")
	stop, cloned := p.keepWriting(w), p.status().LastReplicatedOpTime.TS

	for range 6 {
		p.killAtRandom(w, 1)
		p.catchUp("--instance-id=victim")
		status, now := p.status(), p.source.now()
		at := status.LastReplicatedOpTime.TS.Timestamp
		require.True(t, at == cloned.Timestamp || at.T+delay <= now.T, "the target is at %v, and the source at %v", at, now)
		require.True(t, status.Level)
		require.NoError(t, p.compare(compare.Options{BeforeFinalize: true, SourceAt: at}))
	}
	p.run("verify")
	stop()

	assert.Positive(t, p.status().EventsApplied)
	p.run("finalize")
	p.requireFinalCopy()
}

func TestTheCheckpointOfAnIdleDelayedTargetMovesOn(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp("--delay=2s")
	p.source.insert("db.c", `{"_id": 2}`)
	written := p.source.now()

	p.await("the checkpoint is well past the last write", func() bool {
		p.shortRun()
		return p.status().LastReplicatedOpTime.TS.T > written.T+2
	})
	p.source.insert("db.c", `{"_id": 3}`)
	p.await("the next write arrives", func() bool { p.shortRun(); return p.target.count("db.c", `{}`) == 3 })

	assert.EqualValues(t, 2, p.status().EventsApplied)
	assert.EqualValues(t, 2, p.status().DelaySeconds)
}

func TestALongDelayIsNeverOvertaken(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.insert("other.c", `{"_id": 1}`)
	assert.Contains(t, p.run("check", "--delay=30d").Stdout, "three quarters")
	p.catchUp("--delay=30d", "--include-namespaces=db")
	p.source.do("db", `{"drop": "c"}`)

	p.catchUp()
	p.refuses([]string{"pcsm amend --delay 1h"}, "once", "--delay=1h")
	for _, command := range []string{"verify", "repair"} {
		p.refuses([]string{"held back", "--delay 0"}, command)
	}
	for _, command := range []string{"finalize", "cutover"} {
		p.refuses([]string{"drop db.c", "--force"}, command)
	}
	status := p.status()
	assert.NotEmpty(t, status.PeriodicVerify.Impossible)
	assert.Contains(t, status.DelayWarning, "oplog")
	p.run("amend", "--include-namespaces=db,other", "--force")
	p.await("the status says that the clone waits", func() bool {
		p.wait(p.start("once", "--run-for=3s"))
		return p.status().WaitingFor != nil
	})
	p.requireWaiting("delay")
	assert.Equal(t, []string{"other.c"}, p.status().LargestLeft)
	assert.Equal(t, []string{"1"}, p.target.ids("db.c"))

	assert.Contains(t, p.run("cutover", "--force").Stderr, "drop db.c")
	p.requireFinalCopy()
}

func TestPendingListsWhatDestroysOrReshapes(t *testing.T) {
	withAndWithoutTheBackupRole(t, listsWhatIsPending)
}

func listsWhatIsPending(p *pair) {
	t := p.t
	for _, name := range []string{"db.c", "db.d", "db.e", "excluded.c"} {
		p.source.insertNumbered(name, 0, 400, 2000)
	}
	p.source.play("db", indexC(`{"key": {"a": 1}, "name": "a"}`))
	p.catchUp("--exclude-namespaces=excluded")
	assert.Empty(t, p.pending())
	p.source.play("db", insertIDs(`"new"`), `{"dropIndexes": "c", "index": "a"}`, `{"delete": "d", "deletes": [{"q": {}, "limit": 1}]}`,
		`{"update": "c", "updates": [{"q": {}, "u": {"$set": {"n": 0}}, "multi": true}]}`, `{"delete": "e", "deletes": [{"q": {}, "limit": 0}]}`,
		`{"renameCollection": "db.d", "to": "db.e", "dropTarget": true}`, `{"drop": "c"}`)
	p.source.do("excluded", `{"delete": "c", "deletes": [{"q": {}, "limit": 0}]}`, `{"dropDatabase": 1}`)
	requireNoWrite := p.target.now()

	assert.Equal(t, []string{"dropIndexes db.c 1", "updates db.c 401", "deletes db.e 400", "rename db.d 1", "drop db.c 1"}, p.pendingKinds())

	assert.Empty(t, p.target.writesSince(requireNoWrite, "."))
	log := p.catchUp().Stderr
	history := p.run("history").Stdout
	for _, words := range []string{`dropIndexes.*\ba\b`, "rename.*db.d.*to db.e, replacing it", `drop\b.*db.c`} {
		assert.Regexp(t, "applied.*"+words, log)
		assert.Regexp(t, "applied.*"+words, history)
	}
}

// recoversFromADrop has transactions under way all the time, which on a sharded source span its shards.
func recoversFromADrop(p *pair) {
	w := p.load(workload.Workload{})
	p.source.insert("shop.precious", `{"_id": 1}`)
	p.source.insert("shop.rebuilt", `{"_id": 1}`)
	if p.source.Config != nil {
		p.source.shardWorkload("shop")
	}
	p.settle("--delay=1h")
	stop := p.keepWriting(w)
	p.write(w, 100)
	p.source.do("shop", `{"drop": "rebuilt"}`, `{"insert": "rebuilt", "documents": [{"_id": 2}]}`)
	p.source.insert("shop.precious", `{"_id": 2}`)
	p.write(w, 20)
	p.source.do("shop", `{"drop": "precious"}`)
	p.write(w, 20)
	stop()
	p.settle()
	require.Equal(p.t, []string{"1"}, p.target.ids("shop.precious"))

	pending := p.pending()
	drop := pending[slices.IndexFunc(pending, func(e pendingEvent) bool { return e.Kind == "drop" && e.Namespace == "shop.precious" })]
	p.run("pause", "--before", drop.TS)
	status := p.status()
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "--without-source")
	p.run("finalize", "--without-source")

	assert.Equal(p.t, []string{"2"}, p.target.ids("shop.rebuilt"))
	assert.True(p.t, status.State == "paused" && status.PausedBefore && status.Level, "%+v", status)
	assert.Equal(p.t, []string{"1", "2"}, p.target.ids("shop.precious"))
	if p.source.Config == nil {
		dropped := func(namespace string) bool { return namespace == "shop.precious" }
		require.NoError(p.t, p.compare(compare.Options{SourceAt: status.LastReplicatedOpTime.TS.Timestamp, Ignored: dropped}))
	}
}

func TestAMistakenDropIsUndoneInThreeCommands(t *testing.T) {
	p := newPair(t)
	recoversFromADrop(p)

	back := p.turned()
	back.run("start", "--keep-existing")
	back.catchUp()
	back.requireCopy()
}

func TestAnIndexWhoseDropIsPendingIsRestoredThoughAVerifyHasMissedIt(t *testing.T) {
	p := newPair(t)
	p.source.play("db", insertIDs("1"), indexC(uniqueAndExpiring))
	indexes := p.source.indexSpecs("db.c")
	p.catchUp("--delay=3m")
	p.source.do("db", `{"dropIndexes": "c", "index": "u"}`)
	p.exits(invoke.ExitGoalMissed, "verify", "--run-for=3s")

	assert.Contains(t, p.run("pause", "--before", p.pending()[0].TS).Stdout, "not unique and do not expire")
	p.run("finalize", "--without-source")

	assert.Equal(t, indexes, p.target.indexSpecs("db.c"))
}

func TestALongDelayEndsAVerifyThatIsUnderWay(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 3000, 1000)
	p.catchUp()
	p.interruptSweep("verify", verificationOf)

	p.run("amend", "--delay=4h")
	p.run("pause", "--before", time.Now().Add(time.Hour).Format(time.RFC3339))
	p.source.do("db", `{"drop": "c"}`)
	p.catchUp()
	p.run("resume")
	p.run("once", "--run-for=3s")

	p.assertNotWaiting()
	assert.Contains(t, p.status().Verification.Error, "held back")
	assert.EqualValues(t, 3000, p.target.count("db.c", `{}`))
}

func TestWhicheverRunComesToTheTimePauses(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	p.catchUp()
	p.refuses([]string{"has passed that time"}, "pause", "--before", timeText(p.status().LastReplicatedOpTime.TS.Timestamp))
	stop, before := p.keepWriting(w), bson.Timestamp{T: p.source.now().T + 3}

	p.withURIs("", p.pcsm.Target).run("pause", "--before", time.Unix(int64(before.T), 0).Format(time.RFC3339))
	p.killAtRandom(w, 3)
	p.await("a run has paused", func() bool { p.shortRun("--instance-id=victim"); return p.status().State == "paused" })

	stop()
	at := p.status().LastReplicatedOpTime.TS.Timestamp
	assert.Equal(t, bson.Timestamp{T: before.T - 1, I: math.MaxUint32}, at)
	require.NoError(t, p.compare(compare.Options{BeforeFinalize: true, SourceAt: at}))
	p.run("resume")
	p.catchUp()
	p.requireCopy()
	p.exits(invoke.ExitUsage, "pause", "--before", "yesterday")
}
