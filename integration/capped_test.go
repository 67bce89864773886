package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/workload"
)

func createCapped(limits string) string { return `{"create": "c", "capped": true, ` + limits + `}` }

// Each document of insertIDs has a little over two kilobytes, so this holds four.
const roomForFour = `"size": 9000`

var cappedCases = map[string]schemaCase{
	"wraps":    {[]string{createCapped(roomForFour), insertIDs("9", "3", "7"), indexA}, []string{insertIDs("1", "8", "2"), changeC, insertIDs("9")}},
	"max":      {[]string{createCapped(`"size": 100000, "max": 3`), insertIDs("9", "3", "7", "1")}, []string{insertIDs("9", "0"), changeC}},
	"deleted":  {[]string{createCapped(roomForFour), insertIDs("9", "3", "7", "5")}, []string{deleteID("3"), insertIDs("3"), deleteID("5"), insertIDs("1"), deleteID("1")}},
	"emptied":  {[]string{createCapped(roomForFour), insertIDs("9", "3")}, []string{deleteAllOfC, insertIDs("3", "9")}},
	"over_cap": {[]string{createCapped(roomForFour), insertIDs("9", "3", "7")}, []string{insertIDs("1"), `{"update": "c", "updates": [{"q": {}, "u": {"$set": {"more": "$pad"}}, "multi": true}]}`}},
	"grown":    {[]string{createCapped(roomForFour), insertIDs("9", "3", "7")}, []string{updateID("7", `{"$set": {"more": "$pad$pad"}}`), insertIDs("1")}},
	// The room that an update frees is what lets the later documents in without an eviction.
	"shrunk": {[]string{createCapped(roomForFour), insertIDs("9")}, []string{
		`{"insert": "c", "documents": [{"_id": 3, "list": ["$pad", "$pad", "$pad"]}]}`,
		updateID("3", `[{"$set": {"list": {"$slice": ["$list", 1]}}}]`), insertIDs("7", "1"),
	}},
	"narrowed":  {[]string{createCapped(`"size": 100000`), insertIDs("9", "3", "7", "5")}, []string{`{"collMod": "c", "cappedSize": 5000, "cappedMax": 3}`}},
	"resized":   {[]string{createCapped(`"size": 5000, "max": 2`), insertIDs("9", "3", "7")}, []string{`{"collMod": "c", "cappedSize": 9000, "cappedMax": 0}`, insertIDs("1", "8", "2")}},
	"converted": {[]string{insertIDs("9", "3", "7", "5", "1", "8"), indexA}, []string{`{"convertToCapped": "c", "size": 9000}`, changeC, insertIDs("2")}},
	"copied":    {[]string{insertIDs("9", "3", "7", "5", "1", "8")}, []string{`{"cloneCollectionAsCapped": "c", "toCollection": "d", "size": 9000}`}},
	"renamed":   {[]string{createCapped(roomForFour), insertIDs("9", "3", "7")}, []string{renameCommand("c", "d"), renameAway("d", "_2", "c")}},
}

func TestCappedCollectionsArriveInEveryPhase(t *testing.T) {
	p := newPair(t)

	p.replicateCases(cappedCases)

	p.requireVerifiedCopyThroughFinalize()
}

// keepWritingCapped inserts into db.c, and changes and deletes its documents, until stop is called.
func (p *pair) keepWritingCapped(ids int) (stop func()) {
	random, c := rand.New(rand.NewPCG(seed(p.t), 0)), p.source.collection("db.c")
	running, cancel := context.WithCancel(p.t.Context())
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for tick := time.Tick(4 * time.Millisecond); err == nil && running.Err() == nil; <-tick {
			byID, text := bson.M{"_id": random.IntN(ids)}, strings.Repeat("y", random.IntN(200))
			if random.IntN(8) == 0 {
				_, err = c.DeleteOne(p.t.Context(), byID)
			} else {
				err = c.Database().RunCommand(p.t.Context(), bson.D{{Key: "update", Value: "c"}, {Key: "updates", Value: []bson.M{
					{"q": byID, "u": bson.M{"$inc": bson.M{"a": 1}, "$set": bson.M{"pad": text}}, "upsert": true},
				}}}).Err()
			}
		}
		return err
	})
	return func() {
		p.t.Helper()
		cancel()
		require.NoError(p.t, writer.Wait())
	}
}

func (s side) fillCapped(documents int) {
	s.t.Helper()
	s.do("db", createCapped(fmt.Sprintf(`"size": %d`, documents*130)))
	// The natural order is not that of the _ids.
	s.insertNumbered("db.c", documents/2, documents/2, 100)
	s.insertNumbered("db.c", 0, documents/2, 100)
}

func TestACappedCollectionThatWrapsPastItsHalfMadeCopy(t *testing.T) {
	p := newPair(t)
	p.source.fillCapped(100)
	p.leaveCloneUnfinished()

	p.source.insertNumbered("db.c", 1000, 250, 100)

	p.catchUp()
	p.requireVerifiedCopy()
}

func testKillsUnderCappedWrites(t *testing.T, kills int) {
	p := newPair(t)
	p.source.fillCapped(100)
	stop := p.keepWritingCapped(200)

	p.killAtRandom(workload.Workload{Seed: seed(t)}, kills)

	stop()
	p.catchUp("--instance-id=victim")
	p.requireVerifiedCopy()
}

func TestKillsLeaveACappedCollectionInOrder(t *testing.T) { testKillsUnderCappedWrites(t, 5) }

// Writes to a capped collection commit before their checkpoint does, so a successor does them again.
func TestCappedWritesThatAKillLeftUnrecordedAreRedoneInOrder(t *testing.T) {
	p := newPair(t)
	histories := []string{"wraps", "max", "deleted", "emptied", "over_cap", "grown", "shrunk"}
	for _, name := range histories {
		p.source.play(name, cappedCases[name].first...)
	}
	p.source.do("last", createCapped(roomForFour))
	p.catchUp()
	for _, name := range histories {
		p.source.play(name, cappedCases[name].then...)
	}
	p.source.insert("last.c", `{"_id": 1}`)

	awaitHit, release := p.target.hold("hangDuringBatchInsert", bson.M{"nss": "last.c"})
	run := p.start("once", "--until-caught-up", "--instance-id=victim")
	awaitHit()
	run.Kill()
	p.wait(run)
	release()
	p.await("the dead run's insert has ended", func() bool { return len(p.target.operations(`{"command.insert": "c"}`)) == 0 })
	p.source.play("wraps", insertIDs("5"))

	p.catchUp("--instance-id=victim")
	p.requireVerifiedCopy()
}
