//go:build long

package integration

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/proxy"
)

type soakFault struct {
	name        string
	perThousand int
	strike      func(*soak)
}

// Faults that wait for a lease or for an election are rare, because they take seconds.
var soakFaults = []soakFault{
	{"kill -9 of the ACTIVE, restarted under its id", 140, (*soak).restartActive},
	{"kill -9 of the ACTIVE, whose lease must expire", 20, func(s *soak) { s.kill(s.active(), s.newName()) }},
	{"kill -9 of the ACTIVE behind schema changes", 30, (*soak).restartActiveInSchemaChanges},
	{"kill -9 of the STANDBY", 30, func(s *soak) { s.kill(1-s.active(), s.newName()) }},
	{"SIGTERM to the ACTIVE", 100, (*soak).terminateActive},
	{"pcsm stepdown", 100, func(s *soak) { s.run("stepdown") }},
	{"freeze of the ACTIVE for up to 300 ms", 90, func(s *soak) { s.freezeActive(func(int) { s.pause(300 * time.Millisecond) }) }},
	{"freeze of the ACTIVE until it is replaced", 20, func(s *soak) { s.freezeActive(s.awaitReplacement) }},

	{"connections to the target dropped", 40, func(s *soak) { s.breakLink(s.links.target, func() error { return nil }) }},
	{"connections to the source dropped", 40, func(s *soak) { s.breakLink(s.links.source, func() error { return nil }) }},
	{"the target's answers lost", 40, func(s *soak) { s.breakLink(s.links.target, s.links.target.LoseAnswers) }},
	{"50 ms of delay to the target", 20, func(s *soak) {
		s.breakLink(s.links.target, func() error { return s.links.target.Delay(50 * time.Millisecond) })
	}},
	{"the ACTIVE cut off from the target until it is replaced", 6, func(s *soak) { s.isolateActive(s.links.target) }},
	{"the ACTIVE cut off from the source until it is replaced", 6, func(s *soak) { s.isolateActive(s.links.source) }},

	{"write-concern error on a commit", 80, func(s *soak) { s.failOnce(s.target, unacknowledged(), "commitTransaction") }},
	{"connection closed on a write or a commit", 70, func(s *soak) {
		s.failOnce(s.target, bson.M{"closeConnection": true}, "insert", "delete", "commitTransaction")
	}},
	{"transient error on a write or a commit", 70, func(s *soak) {
		const lockTimeout, writeConflict, noSuchTransaction, interrupted = 24, 112, 251, 11601
		codes := []int{lockTimeout, writeConflict, noSuchTransaction, interrupted}
		s.failOnce(s.target, bson.M{"errorCode": codes[s.random.IntN(len(codes))]}, "insert", "delete", "commitTransaction")
	}},
	{"a cutover that passes its --max-outage", 4, func(s *soak) { s.harmCutover(nil, "--max-outage=30ms") }},
	{"kill -9 of a cutover with the source blocked", 4, func(s *soak) { s.harmCutover((*invoke.Invocation).Kill) }},
	{"a cursor on the source lost", 70, (*soak).loseCursor},
}

var soakElections = []soakFault{
	{"step-down of the target's primary", 11, func(s *soak) { s.elect(s.target, s.links.target, s.stepDownPrimary) }},
	{"step-down of the source's primary", 11, func(s *soak) { s.elect(s.source, s.links.source, s.stepDownPrimary) }},
	{"kill -9 of the target's primary", 3, func(s *soak) { s.elect(s.target, s.links.target, s.killPrimary) }},
	{"kill -9 of the source's primary", 3, func(s *soak) { s.elect(s.source, s.links.source, s.killPrimary) }},
}

func (s *soak) kill(which int, nextID string) {
	s.instances[which].Kill()
	s.wait(s.instances[which].Invocation)
	s.relaunch(which, nextID)
}

func (s *soak) restartActive() {
	which := s.active()
	s.kill(which, s.instances[which].id)
}

func (s *soak) restartActiveInSchemaChanges() {
	name := s.newName()
	s.source.do("shop",
		fmt.Sprintf(`{"insert": %q, "documents": [{"_id": 1, "a": 1}]}`, name),
		fmt.Sprintf(`{"createIndexes": %q, "indexes": [{"key": {"a": 1}, "name": "a"}]}`, name))
	s.source.do("admin", fmt.Sprintf(`{"renameCollection": "shop.%s", "to": "shop.latest", "dropTarget": true}`, name))
	s.restartActive()
}

// terminateActive accepts any exit code: the process may be so young that it has no handler yet.
func (s *soak) terminateActive() {
	which := s.active()
	s.signal(s.instances[which], syscall.SIGTERM)
	s.wait(s.instances[which].Invocation)
	s.relaunch(which, s.newName())
}

func (s *soak) freezeActive(meanwhile func(frozen int)) {
	which := s.active()
	s.signal(s.instances[which], syscall.SIGSTOP)
	meanwhile(which)
	s.signal(s.instances[which], syscall.SIGCONT)
}

func (s *soak) awaitReplacement(of int) {
	s.awaitActive(s.instances[1-of])
	s.awaitWork()
}

// breakLink harms a link of the ACTIVE for a moment, and then drops its connections.
func (s *soak) breakLink(link *proxy.Proxy, harm func() error) {
	s.handOverTo(s.instances[proxied])
	require.NoError(s.t, harm())
	s.pause(200 * time.Millisecond)
	require.NoError(s.t, link.Heal())
}

func (s *soak) isolateActive(link *proxy.Proxy) {
	s.handOverTo(s.instances[proxied])
	require.NoError(s.t, link.Hang())
	s.awaitReplacement(proxied)
	require.NoError(s.t, link.Heal())
}

func (s *soak) failOnce(on side, data bson.M, commands ...string) {
	awaitHit, _ := on.failCommands(soakApp, bson.M{"times": 1}, data, commands...)
	awaitHit()
}

// loseCursor aims at every member, since a stream stays on a primary that has stepped down.
func (s *soak) loseCursor() {
	const cursorNotFound = 43
	hits, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	struck := make(chan error, len(s.source.Servers()))
	for _, server := range s.source.Servers() {
		failpoint, err := server.Fail(hits, "failCommand", bson.M{"times": 1}, bson.M{"appName": soakApp, "failCommands": bson.A{"getMore"}, "errorCode": cursorNotFound})
		require.NoError(s.t, err)
		defer func() { require.NoError(s.t, failpoint.Clear(s.t.Context())) }()
		go func() { struck <- failpoint.AwaitHit(hits) }()
	}
	require.NoError(s.t, <-struck)
}

// harmCutover requires that it is undone. harm, if there is one, strikes once the source is blocked.
func (s *soak) harmCutover(harm func(*invoke.Invocation), args ...string) {
	if !s.status().InitialSync.Completed {
		return
	}
	// This holds the cutover between the block and the seal.
	awaitHit, clear := s.source.failCommands(victimApp, nil, blocking(stageDelay/2), "setUserWriteBlockMode")
	cutover := s.named(victimApp).start(append([]string{"cutover", shortestTTL}, args...)...)
	awaitHit()
	clear()
	if harm != nil {
		s.source.do("admin", `{"setUserWriteBlockMode": 1, "global": true}`)
		harm(cutover)
	}
	require.NotEqual(s.t, invoke.ExitDone, s.wait(cutover).ExitCode)
	s.await("the cutover is undone", func() bool { return s.status().State == "running" })
	s.awaitLastCommandOfVictim(s.source)
	require.False(s.t, s.source.isBlocked())
}

// elect changes a primary. The link follows it, as a load balancer would.
func (s *soak) elect(on side, link *proxy.Proxy, change func(side)) {
	link.Cut()
	change(on)
	require.NoError(s.t, link.Redirect(on.primary().Address()))
	s.reviveWriters()
}
