//go:build long

package integration

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A schema change cannot commit with its checkpoint, so each commit that fails has one done again.
func TestStepsWhoseCommitFailsAreDoneAgain(t *testing.T) {
	for name, cases := range map[string]map[string]schemaCase{
		"schema": schemaCases, "collections": collectionCases, "capped": cappedCases, "time series": seriesCases,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			play := func(part func(schemaCase) []string) {
				for database, c := range cases {
					p.source.play(database, part(c)...)
				}
			}
			play(firstPart)
			const interrupted = 11601
			p.target.fail("failCommand", bson.M{"activationProbability": 0.25},
				bson.M{"failCommands": bson.A{"commitTransaction"}, "errorCode": interrupted, "appName": appName})
			catchUp := func() {
				p.await("a run has caught up", func() bool { return p.wait(p.start("once", "--until-caught-up", "--run-for=40s")).ExitCode == 0 })
			}
			catchUp()

			play(secondPart)
			catchUp()

			p.requireCopy()
		})
	}
}

func TestManyKillsLeaveACappedCollectionInOrder(t *testing.T) { testKillsUnderCappedWrites(t, 100) }
