package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// historyEvent is an entry of `pcsm history --json`, and a document of the history collection.
type historyEvent struct {
	Kind       string
	InstanceID string `bson:"instanceId"`
	Term       int64
}

func (p *pair) historyEvents() []historyEvent {
	p.t.Helper()
	var answer struct{ Events []historyEvent }
	require.NoError(p.t, json.Unmarshal([]byte(p.run("history", "--json", "--limit=5000").Stdout), &answer))
	return answer.Events
}

func (p *pair) rolesByInstance() map[string]string {
	p.t.Helper()
	roles := map[string]string{}
	for _, member := range p.status().Members {
		roles[member.InstanceID] = member.Role
	}
	return roles
}

func TestARollingUpgradeHandsOverAndLosesNothing(t *testing.T) {
	r := newPair(t).beginTrial()
	old := r.launchActive("old", endlessTTL)
	upgraded := r.launchMember("upgraded", endlessTTL)
	r.awaitProgress(old, upgraded)
	require.Equal(t, map[string]string{"old": "ACTIVE", "upgraded": "STANDBY"}, r.rolesByInstance())
	oldTerm := r.leaseNow().Term

	r.handOverTo(upgraded)

	r.awaitProgress(old, upgraded)
	require.Equal(t, map[string]string{"old": "STANDBY", "upgraded": "ACTIVE"}, r.rolesByInstance())
	r.dismiss(old)
	assert.Equal(t, map[string]string{"upgraded": "ACTIVE"}, r.rolesByInstance())
	assert.Subset(t, r.historyEvents(), []historyEvent{
		{"acquired", "old", oldTerm}, {"handover", "old", oldTerm}, {"released", "old", oldTerm}, {"acquired", "upgraded", r.leaseNow().Term},
	})
	assert.Zero(t, r.leaseNow().Failovers)
	r.requireIntact(upgraded)
}

func TestOverlappingRunsPassTheLeaseOnWithoutAFailover(t *testing.T) {
	r := newPair(t).beginTrial()
	first := r.launchActive("first", endlessTTL, "--run-for=4s")
	second := r.launchMember("second", endlessTTL)

	ended := r.report(r.waitFor(invoke.ExitDone, first.Invocation))

	r.awaitProgress(second)
	assert.Equal(t, leaseDocument{Term: ended.Term + 1, InstanceID: "second", Unreleased: true}, r.leaseNow())
	r.requireIntact(second)
}

func TestADeposedInstanceStandsByAndCanTakeOverAgain(t *testing.T) {
	r := newPair(t).beginTrial()
	frozen := r.launchActive("frozen", shortestTTL)
	successor := r.launchMember("successor", endlessTTL)
	r.signal(frozen, syscall.SIGSTOP)
	r.awaitActive(successor)
	r.awaitProgress(successor)

	r.signal(frozen, syscall.SIGCONT)

	r.awaitRecord(frozen, "members", `{"_id": "frozen", "role": "STANDBY"}`)
	r.awaitProgress(frozen, successor)
	assert.Equal(t, "successor", r.leaseNow().InstanceID)
	assert.Contains(t, frozen.Log(), "deposed")
	assert.Contains(t, r.historyEvents(), historyEvent{"failover", "successor", r.leaseNow().Term})
	r.dismiss(successor)
	r.awaitProgress(frozen)
	r.requireIntact(frozen)
}

// These are the two pipelines of docs/high-availability.md.
const (
	historyPipeline = `{"pipeline": [{"$match": {"operationType": "insert", "fullDocument.kind": {"$in": ["acquired", "failover", "handover", "released", "deposed"]}}}]}`
	leasePipeline   = `{"pipeline": [{"$match": {"$or": [{"operationType": "replace"}, {"updateDescription.updatedFields.term": {"$exists": true}}]}}]}`
)

// watchState opens a change stream on a collection of pcsm's state, and returns a function that waits for its next event.
func (p *pair) watchState(collection, pipeline string) (next func() bson.Raw) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	stream, err := p.target.collection(stateDatabase+"."+collection).Watch(ctx, document(p.t, pipeline)[0].Value)
	p.t.Cleanup(cancel)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { stream.Close(context.Background()) })
	return func() bson.Raw {
		p.t.Helper()
		require.True(p.t, stream.Next(ctx), "no event on %s: %v", collection, stream.Err())
		return slices.Clone(stream.Current)
	}
}

func TestRoleChangesCanBeWatchedWithAChangeStream(t *testing.T) {
	r := newPair(t).beginTrial()
	term := r.leaseNow().Term
	nextInHistory, nextOfLease := r.watchState("history", historyPipeline), r.watchState("lease", leasePipeline)

	first := r.launchActive("first", endlessTTL)
	second := r.launchMember("second", endlessTTL)
	r.dismiss(first)
	r.awaitActive(second)

	events := map[string][]string{}
	for range 4 {
		var event historyEvent
		require.NoError(t, nextInHistory().Lookup("fullDocument").Unmarshal(&event))
		events[event.InstanceID] = append(events[event.InstanceID], fmt.Sprint(event.Kind, " ", event.Term-term))
	}
	assert.Equal(t, map[string][]string{"first": {"acquired 1", "handover 1", "released 1"}, "second": {"acquired 2"}}, events)
	for n := range int64(2) {
		event := nextOfLease()
		fields, whole := event.Lookup("fullDocument").DocumentOK()
		if !whole {
			fields = event.Lookup("updateDescription", "updatedFields").Document()
		}
		assert.Equal(t, term+n+1, fields.Lookup("term").AsInt64())
	}
	r.requireIntact(second)
}
