//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// tagForCopying gives one member the tag use:copy, and takes it from the others.
func (s side) tagForCopying(member *cluster.Server) {
	s.t.Helper()
	require.NoError(s.t, s.Reconfigure(s.t.Context(), func(members []bson.M) []bson.M {
		for _, config := range members {
			if config["tags"] = (bson.M{}); config["host"] == member.Address() {
				config["tags"] = bson.M{"use": "copy"}
			}
		}
		return members
	}))
}

// newPairThatSpares returns a pair whose pcsm reads the first of two secondaries.
func newPairThatSpares(t *testing.T) (p *pair, tagged, other *cluster.Server) {
	t.Helper()
	p = newOwnPair(t, threeMembers, cluster.Options{})
	secondaries := p.source.othersThan(p.source.primary())
	p.source.tagForCopying(secondaries[0])
	uri := p.source.URI("appName="+appName, "readPreference=secondary", "readPreferenceTags=use:copy", "heartbeatFrequencyMS=500")
	return p.withURIs(uri, p.pcsm.Target), secondaries[0], secondaries[1]
}

func (p *pair) bytesSentBy(member *cluster.Server) int64 {
	p.t.Helper()
	status, err := member.Admin(p.t.Context(), bson.D{{Key: "serverStatus", Value: 1}})
	require.NoError(p.t, err)
	return status.Lookup("network", "bytesOut").AsInt64()
}

func TestTheCloneTheStreamAndVerifyReadTheTaggedMember(t *testing.T) {
	p, tagged, other := newPairThatSpares(t)
	const documents, size = 4000, 2000
	for n, step := range [][]string{{"once", "--until-caught-up"}, {"once", "--until-caught-up"}, {"verify"}} {
		if step[0] == "once" {
			p.source.insertNumbered("db.c", n*documents, documents, size)
			_, err := p.source.Client.Database("db").RunCommand(t.Context(), document(t, `{"insert": "c", "documents": [{}], "writeConcern": {"w": 3}}`)).Raw()
			require.NoError(t, err)
		}
		primaryBefore, taggedBefore, otherBefore := p.bytesSentBy(p.source.primary()), p.bytesSentBy(tagged), p.bytesSentBy(other)

		p.run(step...)

		assert.Greater(t, p.bytesSentBy(tagged)-taggedBefore, int64(documents*size), step)
		assert.Less(t, p.bytesSentBy(p.source.primary())-primaryBefore+p.bytesSentBy(other)-otherBefore, int64(documents*size/4), step)
	}
	p.requireCopy()
}

func TestALaggingMemberNeverPassesForTheSource(t *testing.T) {
	p, tagged, _ := newPairThatSpares(t)
	lag := func() (end func()) {
		failpoint, err := tagged.Fail(t.Context(), "rsSyncApplyStop", nil, nil)
		require.NoError(t, err)
		require.NoError(t, failpoint.AwaitHit(t.Context()))
		return func() { require.NoError(t, failpoint.Clear(t.Context())) }
	}
	p.source.do("db", `{"insert": "c", "documents": [{"_id": 1}], "writeConcern": {"w": 3}}`)
	for _, id := range []string{"2", "3"} { // The first is for the clone, the second for the stream.
		endLag := lag()
		p.source.insert("db.c", `{"_id": `+id+`}`)

		assert.NotEqual(t, invoke.ExitDone, p.wait(p.start("once", "--until-caught-up", "--run-for=3s")).ExitCode)
		endLag()
		p.catchUp()
		p.requireCopy()
	}

	endLag := lag()
	p.source.insert("db.c", `{"_id": 4}`)
	cutover := p.start("cutover")
	p.await("the cutover has ended or taken the lease", func() bool { return !cutover.Running() || p.status().Lease.Holder != "" })
	endLag()
	p.waitFor(invoke.ExitDone, cutover)
	p.requireFinalCopy()
}

func TestTheMemberThatIsReadMayRestartOrBeReplaced(t *testing.T) {
	p, tagged, other := newPairThatSpares(t)
	w := p.load(workload.Workload{Documents: 2000})
	p.leaveCloneUnfinished() // At its rate, a stream with writes would never come to the clone's turn.
	stop := p.keepWriting(w)
	active := p.launchActive("active", endlessTTL)
	arrives := func(mark string) {
		p.source.insert("shop.marks", `{"_id": "`+mark+`"}`)
		p.awaitDocument("shop.marks", `{"_id": "`+mark+`"}`)
	}

	p.rejoin(tagged)
	arrives("restarted in the clone")
	p.rejoin(tagged)
	arrives("restarted in the stream")
	tagged.Kill()
	p.source.tagForCopying(other)
	arrives("replaced")

	stop()
	p.dismiss(active)
	p.catchUp()
	p.requireVerifiedCopy()
}
