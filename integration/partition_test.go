package integration

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func partition(index, count int) string { return fmt.Sprintf("--partition=%d/%d", index, count) }

// catchUpShares runs a process for each share, all at once.
func (p *pair) catchUpShares(count int, args ...string) {
	p.t.Helper()
	var runs []*invoke.Invocation
	for index := range count {
		runs = append(runs, p.start(append([]string{"once", "--until-caught-up", partition(index, count)}, args...)...))
	}
	for _, run := range runs {
		p.waitFor(invoke.ExitDone, run)
	}
}

// holdShares returns once each share has a holder that stays.
func (p *pair) holdShares(count int) (holders []instance) {
	p.t.Helper()
	for index := range count {
		holders = append(holders, p.launch(fmt.Sprint("pod", index), partition(index, count), shortestTTL))
	}
	p.await("every share has a holder", func() bool {
		return !slices.ContainsFunc(p.status().Shares, func(share invoke.Status) bool { return share.Lease.Holder == "" })
	})
	return holders
}

func (p *pair) statesOfShares() (states []string) {
	for _, share := range p.status().Shares {
		states = append(states, share.State)
	}
	return states
}

func givesEachCollectionToOneShare(p *pair) {
	for n, documents := range []int{600, 300, 300, 200, 200, 200} {
		p.source.insertNumbered(fmt.Sprintf("db.c%d", n), 0, documents, 100)
	}
	renamed := compare.Options{Renamed: renaming("db.*", "copy.*")}
	p.catchUpShares(3, "--rename=db=copy")
	p.requireVerified(renamed)
	for _, share := range p.status().Shares {
		assert.InDelta(p.t, 600, share.InitialSync.ClonedDocuments, 100)
	}

	// The server and pcsm must agree on the hash of each new name, or its inserts would not come.
	for n := range 12 {
		p.source.insert(fmt.Sprintf("db.new%d", n), `{"_id": 1}`)
		p.source.insert(fmt.Sprintf("other%d.é", n%2), fmt.Sprintf(`{"_id": %d}`, n))
	}
	for n := range 5 {
		p.source.play("db", fmt.Sprintf(`{"renameCollection": "db.c%d", "to": "db.c%d", "dropTarget": true}`, n+1, n), fmt.Sprintf(`{"insert": "c%d", "documents": [{}]}`, n))
	}
	p.source.play("series", createSeries(""), measure(0, 5), `{"create": "v", "viewOn": "other"}`)
	p.catchUpShares(3)
	before := p.status()
	for n := range 12 {
		p.source.insert(fmt.Sprintf("db.new%d", n), `{"_id": 2}`)
	}
	p.catchUpShares(3)

	p.requireVerified(renamed)
	status := p.status()
	assert.EqualValues(p.t, 12, status.EventsApplied-before.EventsApplied)
	assert.EqualValues(p.t, 12, status.EventsRead-before.EventsRead, "each share is sent only its own")
	p.run("finalize")
	require.NoError(p.t, p.compare(renamed))
	assert.True(p.t, p.status().Level)
}

func TestEveryCollectionHasExactlyOneShare(t *testing.T) { givesEachCollectionToOneShare(newPair(t)) }

func TestCommandsCoverAllSharesAndOneThatNobodyRunsIsReported(t *testing.T) {
	p := newPair(t)
	metrics := p.pushMetrics()
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "u": 1, "pad": "$pad"}]}`, indexC(uniqueAndExpiring))
	p.source.insert("db.small", `{"_id": 1}`)
	p.run("start")

	p.catchUp(partition(0, 2))
	status := p.status()
	assert.True(t, status.Shares[1].Unattended)
	assert.Contains(t, status.WaitingFor.What, "nobody is running it (share 1/2)")
	assert.Contains(t, p.run("check").Stdout, "--partition 1/2")
	assert.Equal(t, map[string]float64{status.TargetName: 2}, metrics.by("shares", "group"))
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "share 1/2: cannot finalize: the clone is not complete")
	assert.Equal(t, []string{"running", "running"}, p.statesOfShares())
	p.refuses([]string{"has 2 shares"}, "once", partition(1, 3))

	p.catchUp()
	assert.Len(t, metrics.by("shares", "group"), 2)
	p.run("pause")
	assert.Equal(t, []string{"paused", "paused"}, p.statesOfShares())
	p.run("resume")
	p.target.insert("db.c", `{"_id": "extra"}`)
	p.target.insert("db.small", `{"_id": "extra"}`)
	assert.EqualValues(t, 2, p.sweep(invoke.ExitNeedsPerson, "verify").Extra)
	assert.EqualValues(t, 2, p.dryRun().Extra)
	p.run("repair")
	p.requireVerified(compare.Options{})
	p.source.do("db", `{"drop": "small"}`)
	assert.Contains(t, p.run("pending").Stdout, "db.small")
	p.catchUp()
	assert.Contains(t, p.run("history").Stdout, "share 1/2: drop db.small")

	p.run("reset")
	assert.Equal(t, p.source.indexSpecs("db.c"), p.target.indexSpecs("db.c"))
	assert.Equal(t, "idle", p.status().State)
	p.run("once", partition(1, 2))
	p.run("start", "--keep-existing")
	p.catchUp()
	p.refuses([]string{"without --partition"}, "once", partition(0, 2))
	p.run("finalize")
	p.requireFinalCopy()
}

// replicateOrdersInShares gives the orders to the second share, whose writes the first cannot see.
func (p *pair) replicateOrdersInShares(args ...string) *workload.Application {
	p.source.insertNumbered("db.c", 0, 500, 1000)
	p.source.do("db", indexC(`{"key": {"u": 1}, "name": "u", "unique": true, "sparse": true}`))
	p.source.do("shop", indexOrders)
	application := p.startApplication(p.source.Client, p.target.Client)
	p.catchUpShares(2, args...)
	return application
}

func cutsOverAllShares(p *pair, args ...string) {
	application := p.replicateOrdersInShares(args...)
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "still being written")
	holders := p.holdShares(2)

	p.run("cutover", "--exec", application.MoveCommand())

	require.NoError(p.t, application.AwaitMove(p.t.Context()))
	p.requireCutOver(application)
	assert.Equal(p.t, []string{"finalized", "finalized"}, p.statesOfShares())
	for _, holder := range holders {
		p.waitFor(invoke.ExitDone, holder.Invocation)
	}
	back := p.turned()
	back.goBackWith(compare.Options{})
	assert.Len(p.t, back.status().Shares, 2)
	back.run("cutover")
	back.requireFinalCopy()
}

func TestACutoverAndTheWayBackCoverAllShares(t *testing.T) {
	cutsOverAllShares(newReversiblePair(t), "--protect-target")
}

func TestSharesThatAreKilledInACutoverAllOpenOrNoneDoes(t *testing.T) {
	t.Parallel()
	// Each share prepares one unique index before the decision, and converts it afterwards.
	for name, s := range map[string]cutoverStage{
		"the block": cutoverStages["the block"], "the indexes": {command: "collMod", skip: 1}, "the slow rest": {command: "collMod", skip: 2, opens: true},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			application := p.replicateOrdersInShares()
			_, at := p.stopCutoverAt(s, syscall.SIGKILL)

			p.holdShares(2)
			p.awaitLastCommandOfVictim(at)
			want := map[bool]string{true: "finalized", false: "running"}[s.opens]
			p.await("both shares are "+want, func() bool { return slices.Equal(p.statesOfShares(), []string{want, want}) })

			if s.opens {
				p.requireCutOver(application)
				p.requireFinalCopy()
			} else {
				p.requireUndone(application)
			}
		})
	}
}

// twoShares gives db.c to the first share, and db.small to the second.
func (p *pair) twoShares() {
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "pad": "$pad"}]}`, `{"insert": "small", "documents": [{"_id": 1, "u": 1}]}`)
	p.catchUpShares(2)
}

// cutShort runs a command, and then gives the second share back the desired state that it had.
func (p *pair) cutShort(command func()) {
	const namespace = stateDatabase + "_share1.replication"
	before := p.target.find(namespace, bson.M{})[0]
	command()
	_, err := p.target.collection(namespace).ReplaceOne(p.t.Context(), bson.M{}, before)
	require.NoError(p.t, err)
}

func TestSharesThatACommandHasReachedOnlyInPartDoNotEndAsOne(t *testing.T) {
	p := newPair(t)
	p.twoShares()

	p.cutShort(func() { p.run("amend", "--exclude-namespaces=other") })
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "an amend was cut short")
	assert.False(t, p.source.isBlocked())
	p.run("amend", "--exclude-namespaces=other")
	p.run("verify")

	p.cutShort(func() { p.run("reset") })
	p.refuses([]string{"pcsm reset"}, "once", partition(1, 2))
	p.run("reset")
	p.run("once", partition(1, 2))
}

func TestAShareThatFailsInAFinalizeIsResumed(t *testing.T) {
	p := newPair(t)
	p.source.do("db", `{"createIndexes": "small", "indexes": [{"key": {"at": 1}, "name": "at", "expireAfterSeconds": 60}]}`)
	p.twoShares()
	p.letGo(p.stopAt(stage{command: "collMod"}, syscall.SIGKILL, "finalize", shortestTTL), syscall.SIGKILL)
	p.target.do(stateDatabase+"_share1", `{"update": "replication", "updates": [{"q": {}, "u": {"$set": {"state": "failed"}}}]}`)
	require.Equal(t, []string{"finalizing", "failed"}, p.statesOfShares())

	p.run("resume", "--from-failure")
	p.run("finalize")

	p.requireFinalCopy()
}

func TestAPromotionIsRefusedWhileARenamedCollectionIsInNoShare(t *testing.T) {
	p := newPair(t)
	p.twoShares()
	p.source.do("admin", `{"renameCollection": "db.small", "to": "db.c", "dropTarget": true}`)
	p.catchUp(partition(1, 2))

	p.withURIs("", p.pcsm.Target).refuses([]string{"may lack db.c"}, "finalize", "--without-source")
}
