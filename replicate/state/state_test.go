package state

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/stream"
)

func encode(t *testing.T, text string) (raw bson.Raw) {
	t.Helper()
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &raw))
	return raw
}

func TestAnyNumberOfLanesIsMergedByEpoch(t *testing.T) {
	base, ahead := stream.Position{Token: "1"}, stream.Position{Token: "2"}
	slots := map[int]slot{
		0:  {Lane: Lane{Epoch: 4, Count: 1, At: stream.Position{Token: "0"}}, Counts: Counts{EventsApplied: 3}},
		19: {Lane: Lane{Epoch: 5, Count: 20, Base: base, At: ahead}, Counts: Counts{EventsApplied: 4}},
	}

	merged := merge(slots)

	assert.Equal(t, append(slices.Repeat([]stream.Position{base}, 19), ahead), merged.Lanes.At)
	assert.False(t, merged.Consistent())
	assert.EqualValues(t, 7, merged.Counts.EventsApplied)
}

func TestWhatThisReleaseCannotWorkOnIsRefused(t *testing.T) {
	for text, want := range map[string]error{
		`{"format": 1}`: nil, `{"format": 2, "added": 1}`: nil,
		`{"format": 3, "plan": 1}`: ErrLaterRelease, `{"format": 2, "features": ["of a later release"]}`: ErrLaterRelease,
		`{"state": "running"}`: ErrForeign, `{"format": 2, "plan": 1}`: ErrForeign,
	} {
		_, err := decodeReplication(encode(t, text))
		assert.ErrorIs(t, err, want, text)
	}
}

func TestEditsOfTasksKeepTheirCounts(t *testing.T) {
	a, b := &catalog.Collection{Key: "a"}, &catalog.Collection{Key: "b"}
	whole := NewTask(a, Clone)
	tasks := newTasks([]*Task{whole, NewTask(b, Verify)})
	parts := whole.Cut([][]byte{{1}, {2}})

	tasks.edit(TaskEdit{Finished: []*Task{whole}, Added: parts})
	tasks.edit(parts[0].Reached(nil))
	assert.Equal(t, TaskCounts{Clone: 2, Verify: 1}, tasks.Counts())
	assert.Equal(t, [][]byte{{1}, {2}, {2}, nil}, [][]byte{parts[1].Min, parts[1].Max, parts[2].Min, parts[2].Max})

	tasks.edit(TaskEdit{CancelActions: []Action{Verify}, CancelCollections: []*catalog.Collection{a}, Added: []*Task{NewTask(a, Repair)}})
	assert.Equal(t, TaskCounts{Clone: 0, Verify: 0, Repair: 1}, tasks.Counts())
	assert.True(t, tasks.Writing("a"))
}

func TestOnlyWhatIsLeftDifferentCountsAsADifference(t *testing.T) {
	found := func(kind string) Tally { return Tally{Found: map[string]int64{kind: 1}} }
	differs := func(c Commit) bool { return c.ownSlot().Now["differedAt"] != nil }

	assert.True(t, differs(Commit{Verified: found(Missing)}))
	assert.True(t, differs(Commit{Repaired: found(Unmendable)}))
	assert.False(t, differs(Commit{Repaired: found(Missing)}))
	assert.False(t, differs(Commit{Verified: Tally{Documents: 1}}))
}
