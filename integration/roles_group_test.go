package integration

import (
	"syscall"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const (
	// shortestTTL is for tests in which a lease has to expire, and endlessTTL for those in which it must not.
	shortestTTL = "--lease-ttl=2s"
	endlessTTL  = "--lease-ttl=1h"
)

// instance is a process of a group, which runs for longer than any test.
type instance struct {
	*invoke.Invocation
	id string
}

// named returns a pair whose pcsm has its own appName, by which a failpoint can single it out.
func (p *pair) named(name string) *pair {
	// Of an option that is given twice, the last counts.
	return p.withURIs(p.pcsm.Source+"&appName="+name, p.pcsm.Target+"&appName="+name)
}

// launch starts an instance, which competes for the lease.
func (p *pair) launch(id string, args ...string) instance {
	p.t.Helper()
	return instance{p.start(append([]string{"once", "--json", "--run-for=3h", "--instance-id=" + id}, args...)...), id}
}

// launchActive starts an instance, and waits until it has the lease.
func (p *pair) launchActive(id string, args ...string) instance {
	p.t.Helper()
	active := p.launch(id, args...)
	p.awaitActive(active)
	return active
}

// launchMember starts an instance, and waits until it is in the group.
func (p *pair) launchMember(id string, args ...string) instance {
	p.t.Helper()
	member := p.launch(id, args...)
	p.awaitRecord(member, "members", `{"_id": "`+id+`"}`)
	return member
}

func (p *pair) awaitActive(i instance) {
	p.t.Helper()
	p.awaitRecord(i, "lease", `{"instanceId": "`+i.id+`", "unreleased": true}`)
}

// awaitRecord waits for a document in pcsm's state, and requires an instance to live meanwhile.
func (p *pair) awaitRecord(i instance, collection, filter string) {
	p.t.Helper()
	p.await(collection+" has "+filter, func() bool {
		p.requireRunning(i)
		return p.target.count(stateDatabase+"."+collection, filter) > 0
	})
}

func (p *pair) requireRunning(instances ...instance) {
	p.t.Helper()
	for _, i := range instances {
		if !i.Running() {
			require.FailNow(p.t, i.id+" has ended", "%s", p.wait(i.Invocation))
		}
	}
}

func (p *pair) signal(i instance, signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, i.Signal(signal))
}

// handOverTo runs `pcsm stepdown`, again if the machine was too busy for the successor to use its head start.
func (p *pair) handOverTo(successor instance) {
	p.t.Helper()
	p.await(successor.id+" has taken over", func() bool {
		p.requireRunning(successor)
		current := p.leaseNow()
		if current.InstanceID != successor.id && current.Unreleased {
			p.run("stepdown")
		}
		return current.InstanceID == successor.id
	})
}

// dismiss ends instances with SIGTERM, and requires that all was well with them.
func (p *pair) dismiss(instances ...instance) {
	p.t.Helper()
	for _, i := range instances {
		p.terminate(invoke.ExitDone, i.Invocation)
	}
}

// leaseDocument is the lease as other programs may read it.
type leaseDocument struct {
	Term       int64  `bson:"term"`
	InstanceID string `bson:"instanceId"`
	Unreleased bool   `bson:"unreleased"`
	Failovers  int64  `bson:"failovers"`
}

func (p *pair) leaseNow() (current leaseDocument) {
	p.t.Helper()
	require.NoError(p.t, p.target.collection(stateDatabase+".lease").FindOne(p.t.Context(), bson.M{}).Decode(&current))
	return current
}
