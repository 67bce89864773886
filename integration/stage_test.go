package integration

import (
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const (
	victimApp = "pcsm-victim"
	// stageDelay outlasts the victim's lease, so that its command reaches the target after the takeover.
	stageDelay = 4000
)

// stage is a command of an invocation, at which a test can stop it.
type stage struct {
	command, namespace string
	// cloning begins the trial before the clone.
	cloning bool
	// changes are made on the source, each on a database, to lead the invocation to the command.
	changes [][2]string
}

var stages = map[string]stage{
	"acquire":     {command: "findAndModify"},
	"fence":       {command: "killSessions"},
	"clone batch": {command: "insert", namespace: "shop.items", cloning: true},
	"index build": {command: "createIndexes", cloning: true},
	"commit":      {command: "commitTransaction"},
	"release":     {command: "update", namespace: stateDatabase + ".lease"},
	"create": {command: "create", changes: [][2]string{
		{"shop", `{"insert": "new", "documents": [{"_id": 1}]}`},
	}},
	// In these the name is used again, so a late command that went by the name alone would hit the newcomer.
	"drop": {command: "drop", changes: [][2]string{
		{"shop", `{"insert": "old", "documents": [{"_id": 1}]}`},
		{"shop", `{"drop": "old"}`},
		{"shop", `{"insert": "old", "documents": [{"_id": 2}]}`},
	}},
	"rename": {command: "renameCollection", changes: [][2]string{
		{"shop", `{"insert": "old", "documents": [{"_id": 1}]}`},
		{"admin", `{"renameCollection": "shop.old", "to": "shop.new"}`},
		{"shop", `{"insert": "old", "documents": [{"_id": 2}]}`},
	}},
}

// stopAt starts an invocation, and sends it a signal when the target has received the stage's command, but not yet run it.
func (p *pair) stopAt(s stage, signal syscall.Signal, args ...string) instance {
	p.t.Helper()
	delay := blocking(stageDelay)
	if s.namespace != "" {
		delay["namespace"] = s.namespace
	}
	awaitHit, _ := p.target.failCommands(victimApp, bson.M{"times": 1}, delay, s.command)
	victim := instance{p.named(victimApp).start(append(args, shortestTTL)...), "the victim"}
	awaitHit()
	p.signal(victim, signal)
	return victim
}

// letGo waits until the target has run what a stopped invocation had sent, and then lets that end.
func (p *pair) letGo(victim instance, signal syscall.Signal) {
	p.t.Helper()
	p.await("the victim's last command has run", func() bool {
		return len(p.target.operations(`{"appName": "`+victimApp+`", "active": true, "command.hello": null, "command.isMaster": null}`)) == 0
	})
	if signal == syscall.SIGKILL {
		p.waitFor(invoke.Killed, victim.Invocation)
		return
	}
	p.signal(victim, syscall.SIGCONT)
	p.waitFor(invoke.ExitDone, victim.Invocation)
}

func testStage(t *testing.T, s stage, signal syscall.Signal) {
	var r *trial
	if p := newPair(t); s.cloning {
		r = p.beginCloneTrial(1000)
	} else {
		r = p.beginTrial()
	}
	for _, change := range s.changes {
		r.source.do(change[0], change[1])
	}
	// Only a run that does not renew writes to the lease for nothing but the release.
	args := []string{"once", "--until-caught-up"}
	if s.command == "update" {
		args = args[:1]
	}
	r.mark()

	victim := r.stopAt(s, signal, args...)

	successor := r.launchActive("successor", endlessTTL)
	r.awaitProgress(successor)
	r.letGo(victim, signal)
	r.requireIntact(successor)
}

func TestAKillAtACommitLosesNothing(t *testing.T) { testStage(t, stages["commit"], syscall.SIGKILL) }

func TestAFreezeAtADropSparesTheNextCollectionOfThatName(t *testing.T) {
	testStage(t, stages["drop"], syscall.SIGSTOP)
}
