package integration

import (
	"strings"

	"github.com/stretchr/testify/require"
)

// deltaPadding makes a document large enough that the server logs its updates as deltas.
var deltaPadding = strings.Repeat("x", 2048)

// play runs commands on a database. In them $db stands for its name, and $pad for two kilobytes.
func (s side) play(database string, commands ...string) {
	s.t.Helper()
	for _, command := range commands {
		command = strings.NewReplacer(`"$db`, `"`+database, "$pad", deltaPadding).Replace(command)
		if strings.HasPrefix(command, `{"renameCollection"`) {
			if s.Config != nil { // mongos renames only into a database that it knows.
				to, _, _ := strings.Cut(document(s.t, command)[1].Value.(string), ".")
				s.do("admin", `{"enableSharding": "`+to+`"}`)
			}
			s.do("admin", command)
		} else {
			s.do(database, command)
		}
	}
}

// majorVersion is 6 for MongoDB 6.0.16.
func (s side) majorVersion() int32 {
	s.t.Helper()
	return s.do("admin", `{"buildInfo": 1}`).Lookup("versionArray", "0").Int32()
}

// leaveCloneUnfinished begins the replication, and copies next to nothing.
func (p *pair) leaveCloneUnfinished(args ...string) {
	p.t.Helper()
	run := p.start(append([]string{"once", "--run-for=1h", "--max-rate=1"}, args...)...)
	p.await("the clone has begun", func() bool { return !run.Running() || p.status().InitialSync.ClonedDocuments > 0 })
	p.terminate(0, run)
	require.False(p.t, p.status().InitialSync.CloneCompleted)
}

// replicateInEveryPhase plays a history in two parts four times, each under the name of a
// phase, so that one replication meets it in the clone, in the stream, and between the two.
func (p *pair) replicateInEveryPhase(first, then func(phase string), args ...string) {
	p.t.Helper()
	first("before")
	then("before")
	first("during")
	first("after")
	p.leaveCloneUnfinished(args...)
	then("during")
	p.settle()
	then("after")
	first("backlog")
	then("backlog")
	p.settle()
}

// replicateCases is replicateInEveryPhase with a database for each case and phase.
func (p *pair) replicateCases(cases map[string]schemaCase, args ...string) {
	p.t.Helper()
	player := func(part func(schemaCase) []string) func(string) {
		return func(phase string) {
			for name, c := range cases {
				p.source.play(name+"_"+phase, part(c)...)
			}
		}
	}
	p.replicateInEveryPhase(player(firstPart), player(secondPart), args...)
}

// requireVerifiedCopy requires that the harness and pcsm's own verify both find an exact copy.
func (p *pair) requireVerifiedCopy() {
	p.t.Helper()
	p.requireCopy()
	p.run("verify")
}

// requireVerifiedCopyThroughFinalize requires that both before and after finalize.
func (p *pair) requireVerifiedCopyThroughFinalize() {
	p.t.Helper()
	p.requireVerifiedCopy()
	p.run("finalize", "--force")
	p.requireFinalCopy()
	p.run("verify")
}

func steps(commands ...string) []string { return commands }
