package integration

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

const (
	orders      = "shop." + workload.Orders
	indexOrders = `{"createIndexes": "orders", "indexes": [{"name": "number", "key": {"number": 1}, "unique": true}]}`
	calledOff   = "the cutover is called off"
)

// isBlocked asks the cluster's own record, which leaves no event behind.
func (s side) isBlocked() bool {
	s.t.Helper()
	return s.count("config.user_writes_critical_sections", `{"blockUserWrites": true}`) > 0
}

// startApplication returns once it has written.
func (p *pair) startApplication(from, to *mongo.Client) *workload.Application {
	p.t.Helper()
	application, err := workload.StartApplication(p.t.Context(), from.Database("shop"), to.Database("shop"))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = application.Stop() }) // The end of the test cancels its writes.
	p.awaitOrders(application)
	return application
}

func (p *pair) awaitOrders(application *workload.Application) {
	p.t.Helper()
	before := application.Acknowledged()
	p.await("the application writes", func() bool { return application.Acknowledged() > before })
}

// replicateOrders leaves an application writing to a source whose copy has caught up once.
func (p *pair) replicateOrders(args ...string) *workload.Application {
	p.t.Helper()
	p.source.do("shop", indexOrders)
	application := p.startApplication(p.source.Client, p.target.Client)
	p.catchUp(args...)
	return application
}

// requireCutOver requires that only the target is open, with all of the application's writes.
func (p *pair) requireCutOver(application *workload.Application) {
	p.t.Helper()
	require.NoError(p.t, application.Stop())
	assert.Equal(p.t, application.Acknowledged(), p.target.count(orders, `{}`))
	assert.True(p.t, p.source.isBlocked(), "the source is blocked")
	assert.False(p.t, p.target.isBlocked(), "the target is blocked")
	status := p.status()
	assert.Equal(p.t, "finalized", status.State)
	assert.True(p.t, status.CanWrite)
	require.NotNil(p.t, status.WriteBlock)
	assert.Equal(p.t, "source", status.WriteBlock.Cluster)
}

// requireUndone requires that only the source is open, and that the replication goes on.
func (p *pair) requireUndone(application *workload.Application) {
	p.t.Helper()
	p.awaitOrders(application)
	require.NoError(p.t, application.Stop())
	status := p.status()
	assert.Equal(p.t, "running", status.State)
	assert.False(p.t, status.CanWrite)
	assert.Nil(p.t, status.WriteBlock)
	p.catchUp()
	p.requireCopy()
}

func TestACutoverUnderWritesLosesNothing(t *testing.T) {
	p := newPair(t)
	p.replicateSuspended()
	stop := p.keepWriting(p.load(workload.Workload{}))
	application := p.replicateOrders()
	p.startHolder("holder")

	result := p.run("cutover", "--exec", "echo sent; "+application.MoveCommand())

	stop()
	require.NoError(p.t, application.AwaitMove(p.t.Context()))
	p.requireCutOver(application)
	assert.Contains(t, result.Stdout, "writes stood still for")
	assert.Contains(t, result.Stderr, "sent")
	assert.Equal(t, "done", p.status().Finalization.Cutover.Exec)
	assert.Zero(t, p.status().Lease.Failovers)
	require.NoError(t, p.compare(compare.Options{Ignored: func(namespace string) bool { return namespace == orders }}))
	assert.NotContains(t, p.run("cutover", "--exec", "echo again").Stderr, "again")
}

func TestTheTargetRefusesDuplicatesBeforeTheSlowWork(t *testing.T) {
	p := newPair(t)
	p.replicateSuspended()
	p.source.insert("db.both", `{"a": 1}`)
	gate := filepath.Join(t.TempDir(), "gate")

	cutover := p.start("cutover", "--exec", "until [ -e "+gate+" ]; do sleep 0.05; done")

	p.await("the target is open", func() bool { return !cutover.Running() || p.status().CanWrite })
	assert.Equal(t, "finalizing", p.status().State)
	for namespace, duplicate := range map[string]bson.M{"db.c": {"email": "a"}, "db.both": {"a": 1}} {
		_, err := p.target.collection(namespace).InsertOne(t.Context(), duplicate)
		assert.True(t, mongo.IsDuplicateKeyError(err), "%s: %v", namespace, err)
	}
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	p.waitFor(invoke.ExitDone, cutover)
	p.requireFinalCopy()
}

func TestAFailedCommandReopensNothingAndCanBeRunAgain(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()
	p.exits(invoke.ExitUsage, "cutover", "--exec", "echo 'unclosed")

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover", "--exec", "exit 7").Stderr, "exit status 7")

	p.run("once")
	assert.Equal(t, "failed", p.status().Finalization.Cutover.Exec)
	assert.True(t, p.source.isBlocked())
	p.run("cutover", "--exec", application.MoveCommand())
	p.awaitOrders(application)
	p.requireCutOver(application)
}

func TestACutoverThatPassesItsMaxOutageIsUndone(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()
	p.target.failCommands(appName, bson.M{"times": 1}, blocking(1500), "collMod")

	result := p.exits(invoke.ExitNeedsPerson, "cutover", "--max-outage=500ms", "--exec", application.MoveCommand())

	assert.Contains(t, result.Stderr, "--max-outage")
	p.await("the delayed command is over", func() bool { return len(p.target.operations(`{"command.collMod": "orders"}`)) == 0 })
	p.requireUndone(application)
	p.run("cutover")
}

func TestTheSourceIsReopenedWhileTheTargetHangs(t *testing.T) {
	p := newPair(t)
	application, links := p.replicateOrders(), p.newLinks()
	awaitHit, _ := p.target.failCommands(linkedApp, bson.M{"times": 1}, blocking(500), "collMod")
	cutover := p.through(links, linkedApp).start("cutover", "--max-outage=2s")

	awaitHit()
	require.NoError(t, links.target.Hang())

	p.await("the source is open", func() bool { return !p.source.isBlocked() })
	require.NoError(t, links.target.Heal())
	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, cutover).Stderr, calledOff)
	p.requireUndone(application)
}

func TestACutoverIsRefusedBeforeTheBlockIfTheCopyDiffers(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.run("start")
	p.refuses([]string{"clone"}, "cutover")
	p.catchUp()
	p.run("verify")
	p.target.insert("db.c", `{"_id": "stray"}`)
	before := p.source.now()

	refusal := p.exits(invoke.ExitNeedsPerson, "cutover").Stderr
	assert.Contains(t, refusal, "pcsm repair")
	assert.NotContains(t, refusal, "--force")

	assert.Empty(t, p.source.writesSince(before, "user_writes"))
	p.run("repair")
	p.run("cutover")
}

// keepWritingThroughBlocks inserts into db.c as a user whom no block stops.
func (p *pair) keepWritingThroughBlocks(pause time.Duration) (stop func()) {
	running, cancel := context.WithCancel(p.t.Context())
	var writing sync.WaitGroup
	insert := document(p.t, `{"insert": "c", "documents": [{}], "mayBypassWriteBlocking": true}`)
	writing.Go(func() {
		for ; running.Err() == nil; time.Sleep(pause) {
			assert.NoError(p.t, p.source.Client.Database("db").RunCommand(context.Background(), insert).Err())
		}
	})
	stop = func() { cancel(); writing.Wait() }
	p.t.Cleanup(stop)
	return stop
}

func TestAWriterThatPassesTheBlockCallsTheCutoverOff(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()
	stop := p.keepWritingThroughBlocks(2 * time.Millisecond)

	result := p.exits(invoke.ExitNeedsPerson, "cutover", "--exec", application.MoveCommand())

	stop()
	assert.Contains(t, result.Stderr, "db.c is still being written through the block")
	p.requireUndone(application)
}

func TestAPartialSelectionIsCutOverWithoutABlock(t *testing.T) {
	p := newPair(t)
	p.source.insert("other.c", `{"_id": 1}`)
	application := p.replicateOrders("--include-namespaces=shop")
	assert.Contains(t, p.run("check").Stdout, "does not block the source")

	refusal := p.exits(invoke.ExitNeedsPerson, "cutover").Stderr
	assert.Contains(t, refusal, orders+" is still being written")
	assert.Contains(t, refusal, "other.c")
	require.NoError(t, application.Stop())

	assert.Contains(t, p.run("cutover").Stderr, "does not block the source")
	assert.False(t, p.source.isBlocked())
	assert.Nil(t, p.status().WriteBlock)
	assert.Equal(t, application.Acknowledged(), p.target.count(orders, `{}`))
}

func TestASourceThatRefusesToBlockIsLeftOpen(t *testing.T) {
	const commandNotSupported = 115
	p := newPair(t)
	application := p.replicateOrders()
	p.source.failCommands(appName, nil, bson.M{"errorCode": commandNotSupported}, "setUserWriteBlockMode")

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "pcsm finalize")

	p.requireUndone(application)
}

func TestTheAPICutsOver(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()
	server := p.serveAPI()
	server.ask(http.StatusBadRequest, http.MethodPost, "/cutover", `{"exec": "true"}`)
	assert.Contains(t, server.ask(http.StatusOK, http.MethodPost, "/cutover", `{"maxOutage": "soon"}`).Error, "maxOutage")

	server.command("/cutover", `{"maxOutage": "1m"}`)

	p.await("it is finalized", func() bool { return server.status().State == "finalized" })
	p.requireCutOver(application)
	assert.Positive(t, server.status().Finalization.Cutover.OutageSeconds)
	assert.False(t, strings.Contains(server.Log(), "will try again"), server.Log())
}

func TestACutoverDoesNotPassForAFinalizeThatIsUnderWay(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	awaitHit, clear := p.target.failCommands(appName, nil, bson.M{"errorCode": 6}, "collMod")
	finalize := p.start("finalize")
	awaitHit()
	finalize.Kill()
	clear()

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover", "--exec=true").Stderr, "a finalize is under way")
}
