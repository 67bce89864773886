package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// cutoverStage is a command at which a test stops a cutover, and whether the target is then to open.
type cutoverStage struct {
	onSource bool
	command  string
	skip     int
	opens    bool
}

var cutoverStages = map[string]cutoverStage{
	"the comparison": {onSource: true, command: "listIndexes"},
	"the block":      {onSource: true, command: "setUserWriteBlockMode"},
	"the indexes":    {command: "collMod"},
	"the slow rest":  {command: "collMod", skip: 1, opens: true},
}

// stopCutoverAt signals a cutover once a server has received the stage's command, but has not run it.
func (p *pair) stopCutoverAt(s cutoverStage, signal syscall.Signal) (victim instance, at side) {
	p.t.Helper()
	if at = p.target; s.onSource {
		at = p.source
	}
	awaitHit, clear := at.failCommands(victimApp, bson.M{"skip": s.skip}, blocking(stageDelay), s.command)
	victim = instance{p.named(victimApp).start("cutover", shortestTTL), "the victim"}
	awaitHit()
	p.signal(victim, signal)
	clear()
	return victim, at
}

func (p *pair) awaitLastCommandOfVictim(at side) {
	p.t.Helper()
	p.await("the victim's last command has run", func() bool {
		return len(at.operations(`{"appName": "`+victimApp+`", "active": true, "command.hello": null, "command.isMaster": null}`)) == 0
	})
}

func testStoppedCutover(t *testing.T, s cutoverStage, signal syscall.Signal) {
	p := newPair(t)
	application := p.replicateOrders()
	victim, at := p.stopCutoverAt(s, signal)

	p.await("the lease has expired", func() bool { return p.status().Lease.Holder == "" })
	p.run("once")

	p.awaitLastCommandOfVictim(at)
	if signal == syscall.SIGSTOP {
		p.signal(victim, syscall.SIGCONT)
		p.wait(victim.Invocation)
	}
	if s.opens {
		p.requireCutOver(application)
		p.requireFinalCopy()
	} else {
		p.requireUndone(application)
	}
}

func TestAKilledCutoverIsFinishedOrUndoneByTheNextRun(t *testing.T) {
	t.Parallel()
	for name, s := range cutoverStages {
		t.Run(name, func(t *testing.T) { testStoppedCutover(t, s, syscall.SIGKILL) })
	}
}

func TestAFrozenCutoverThatWakesChangesNothing(t *testing.T) {
	testStoppedCutover(t, cutoverStages["the block"], syscall.SIGSTOP)
}

func TestASignalInTheOutageReopensTheSource(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()

	victim, at := p.stopCutoverAt(cutoverStages["the indexes"], syscall.SIGTERM)

	assert.NotEqual(t, invoke.ExitDone, p.wait(victim.Invocation).ExitCode)
	p.awaitLastCommandOfVictim(at)
	p.requireUndone(application)
}

func TestAResetLiftsTheBlockOfAKilledCutover(t *testing.T) {
	p := newPair(t)
	application := p.replicateOrders()
	p.stopCutoverAt(cutoverStages["the indexes"], syscall.SIGKILL)
	p.await("the lease has expired", func() bool { return p.status().Lease.Holder == "" })
	assert.Equal(t, "source", p.status().WriteBlock.Cluster)
	p.swapped().refuses([]string{"not finished", "pcsm once"}, "unblock")
	p.refuses([]string{"pcsm once"}, "finalize", "--force")

	assert.Contains(t, p.withURIs("", p.pcsm.Target).exits(invoke.ExitNeedsPerson, "reset").Stderr, "give --source")
	p.run("reset")

	p.awaitOrders(application)
	assert.Nil(t, p.status().WriteBlock)
}
