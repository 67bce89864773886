package apply

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// eventsAt returns inserts of 100 bytes, with tokens "a", "b" and so on, and an _id each.
func eventsAt(seconds ...uint32) []change.Event {
	events := make([]change.Event, len(seconds))
	for n, at := range seconds {
		key, _ := bson.Marshal(bson.M{"_id": n})
		events[n] = change.Event{
			Kind: change.Insert, Token: change.Token(rune('a' + n)), Time: bson.Timestamp{T: at}, Key: key, Body: key, Raw: make([]byte, 100),
		}
	}
	return events
}

func newApplier(checkpoint *state.Checkpoint) *Applier {
	return &Applier{Target: &cluster.Cluster{}, State: &state.Writer{Checkpoint: checkpoint}, Pace: pace.New(0, activity.New())}
}

func TestALaneThatIsAheadSkipsWhatItHas(t *testing.T) {
	a := newApplier(&state.Checkpoint{Lanes: state.Lanes{At: []stream.Position{{Token: "z"}, {}}}})
	events := eventsAt(slices.Repeat([]uint32{1}, 20)...)
	to := &Destination{Collection: &catalog.Collection{}}

	perLane, _ := a.divide(stream.Batch{Events: events}, map[change.UUID]*Destination{{}: to})

	behind := slices.DeleteFunc(slices.Clone(events), func(e change.Event) bool { return change.Lane(e.ID(), false, 2) == 0 })
	assert.Zero(t, perLane[0].applied)
	assert.NotEmpty(t, behind)
	assert.Len(t, perLane[1].events[to], len(behind))
}

func TestAnAttemptAtCappedWritesEndsBetweenClusterTimesOrWhereTheLastOneDid(t *testing.T) {
	var events []routed
	for _, event := range eventsAt(1, 2, 2, 2, 3, 4) {
		events = append(events, routed{event: &event})
	}

	assert.Equal(t, 1, attemptLength(events, state.Capped{}, 100))
	assert.Equal(t, 4, attemptLength(events, state.Capped{}, 200))
	assert.Equal(t, 6, attemptLength(events, state.Capped{}, 1<<20))
	assert.Equal(t, 5, attemptLength(events, state.Capped{Attempt: "e"}, 100))
	assert.Equal(t, 2, attemptLength(events, state.Capped{Attempt: "b"}, 1<<20))
}

func TestABatchTakesAllOfAnUnfinishedAttemptAndNoMore(t *testing.T) {
	limit := func(capped state.Capped) stream.Limit {
		return newApplier(&state.Checkpoint{Capped: capped, Lanes: state.Lanes{At: []stream.Position{{Token: "c"}}}}).Limit()
	}

	unfinished := limit(state.Capped{Attempt: "e", Done: "a"})

	assert.EqualValues(t, "e", unfinished.MustInclude)
	assert.Equal(t, 1, unfinished.Events)
	assert.Equal(t, limit(state.Capped{}), limit(state.Capped{Attempt: "e", Done: "e"}))
	assert.Equal(t, limit(state.Capped{}), limit(state.Capped{Attempt: "b", Done: "a"}), "the lanes have passed it")
}

func TestOnlyASlowTransactionMakesLaterOnesBeSplit(t *testing.T) {
	a := newApplier(&state.Checkpoint{})

	assert.Same(t, a.Pace.Transaction, a.sizeOf(&Flight{Batch: stream.Batch{Events: eventsAt(1, 1)}}))
	assert.Same(t, a.Pace.Batch, a.sizeOf(&Flight{Batch: stream.Batch{Events: eventsAt(1, 2)}}))
	assert.Same(t, a.Pace.Batch, a.sizeOf(&Flight{Batch: stream.Batch{Events: eventsAt(1)}, lanes: make([]laneFlight, lanesForHuge)}))
}

func TestADocumentsDiffsKeepTheirOrderAcrossStatements(t *testing.T) {
	to := &Destination{Collection: &catalog.Collection{}}
	var diffs, scheduled []bson.Raw
	for n := range 2*to.diffsPerUpdate() + 1 {
		diffs = append(diffs, bson.Raw{byte(n)})
	}

	rounds := to.schedule(nil, nil, bson.Raw("replacement"), change.Op{Diffs: diffs})

	assert.Len(t, rounds, 4)
	assert.EqualValues(t, "replacement", rounds[0][0].document)
	for _, round := range rounds {
		scheduled = append(scheduled, round[0].diffs...)
	}
	assert.Equal(t, diffs, scheduled)
}
