//go:build long

package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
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

// Until finalize nothing would tell the two apart, so the target has only the plain one.
func TestAUniqueIndexWithAPlainDoubleArrivesByFinalize(t *testing.T) {
	p := newPair(t)

	p.replicateCases(map[string]schemaCase{
		"unique_first": {[]string{fillC, indexC(uniqueA)}, []string{indexC(plainA), changeC}},
		"plain_first":  {[]string{fillC, indexC(plainA)}, []string{indexC(uniqueA), changeC}},
	})

	p.run("verify")
	p.run("finalize", "--force")
	p.requireFinalCopy()
	p.run("verify")
}

func TestRenamesAcrossTheSelectionArriveInEveryPhase(t *testing.T) {
	p := newPair(t)
	rename := func(from, to string) {
		p.source.do("admin", `{"renameCollection": "`+from+`", "to": "`+to+`", "dropTarget": true}`)
	}
	excluded := []string{"other.*"}
	for _, phase := range []string{"before", "during", "after", "backlog"} {
		excluded = append(excluded, phase+".hidden")
	}

	p.replicateInEveryPhase(func(db string) {
		for n, namespace := range []string{db + ".leaves", db + ".returns", db + ".replaced", db + ".emigrates", db + ".hidden", "other." + db} {
			p.source.insertNumbered(namespace, n, 3, 0)
		}
		p.source.do(db, `{"createIndexes": "hidden", "indexes": [{"name": "pad", "key": {"pad": 1}}]}`)
	}, func(db string) {
		rename(db+".hidden", db+".replaced")
		p.source.insertNumbered(db+".replaced", 10, 1, 0)
		rename(db+".returns", db+".hidden")
		p.source.insertNumbered(db+".hidden", 10, 1, 0)
		rename(db+".hidden", db+".returns")
		rename(db+".leaves", db+".hidden")
		rename("other."+db, db+".immigrates")
		rename(db+".emigrates", "other."+db)
	}, "--exclude-namespaces="+strings.Join(excluded, ","))

	require.NoError(t, p.compare(compare.Options{BeforeFinalize: true, Selected: func(namespace string) bool {
		return !strings.HasPrefix(namespace, "other.") && !strings.HasSuffix(namespace, ".hidden")
	}}))
	p.run("verify")
}

func TestACappedCollectionLargerThanARunIsCopiedWhileItWraps(t *testing.T) {
	p := newPair(t)
	const documents = 2000
	p.source.fillCapped(documents)
	stop := p.keepWritingCapped(3 * documents)

	runs := p.shortRunsUntilSynced("--max-rate=700")

	assert.Greater(t, runs, 1, "the rate limit should spread the clone over several runs")
	p.run("verify")
	stop()
	p.catchUp()
	p.requireVerifiedCopy()
}

func TestLongIDsArrive(t *testing.T) {
	p := newPair(t)
	long := strings.Repeat("k", 300_000)

	p.replicateInEveryPhase(
		func(database string) {
			p.source.play(database, insertIDs(`"`+long+`1"`, `"`+long+`2"`, `{"k": "`+long+`"}`))
		},
		func(database string) { p.source.play(database, changeC, deleteID(`"`+long+`1"`)) })

	p.requireVerifiedCopy()
}
