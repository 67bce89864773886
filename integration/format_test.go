package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const replicationState = stateDatabase + ".replication"

// setInState changes the replication document as another release would.
func (s side) setInState(fields string) {
	s.t.Helper()
	s.do(stateDatabase, `{"update": "replication", "updates": [{"q": {}, "u": {"$set": `+fields+`}}]}`)
}

func TestStateOfALaterReleaseIsRefusedUntilAForcedReset(t *testing.T) {
	t.Parallel()
	for named, fields := range map[string]string{
		"from-a-later-release": `{"features": ["from-a-later-release"]}`,
		"format 3":             `{"format": 3}`,
	} {
		t.Run(named, func(t *testing.T) {
			p := newPair(t)
			p.source.insert("db.c", `{"_id": 1}`)
			p.catchUp()
			p.target.setInState(fields)
			p.source.insert("db.c", `{"_id": 2}`)

			for _, command := range []string{"status", "once", "pause", "verify", "repair", "finalize", "start", "reset"} {
				p.refuses([]string{named}, command)
			}

			p.run("reset", "--force")
			assert.Equal(t, "idle", p.status().State)
			p.run("start", "--drop-existing")
			p.catchUp()
			p.requireCopy()
		})
	}
}

func TestTheStatusNamesALaterFormatWhoseCatalogHasOtherTypes(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.target.setInState(`{"format": 3}`)
	p.target.do(stateDatabase, `{"update": "catalog", "updates": [{"q": {}, "u": {"$set": {"indexesPending": ["a_1"]}}}]}`)

	p.refuses([]string{"format 3"}, "status")
}

func TestFieldsOfALaterReleaseSurviveAPauseAndAResume(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	const fields = `{"later": {"a": 1}, "plan.later": ["b"]}`
	p.target.setInState(fields)

	for _, command := range []string{"pause", "resume"} {
		p.run(command)
		assert.EqualValues(t, 1, p.target.count(replicationState, fields), "after %s", command)
	}
}
