package change_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
)

// Each shard's events of a transaction are in order. mongos may merge them in any way.
func TestAMoveBetweenShardsFoldsAlikeInEveryMerge(t *testing.T) {
	parse := func(text string) (raw bson.Raw) {
		require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &raw))
		return raw
	}
	event := func(kind change.Kind, k, body string) *change.Event {
		return &change.Event{Kind: kind, Key: parse(`{"k": ` + k + `, "_id": 7}`), Body: parse(body), Session: parse(`{"id": 1}`)}
	}
	left := []*change.Event{event(change.Update, "1", `{"u": {"k": 2}}`), event(change.Delete, "2", `{}`)}
	reached := []*change.Event{
		event(change.Insert, "60", `{"_id": 7, "k": 60}`), event(change.Update, "60", `{"u": {"k": 61}}`), event(change.Update, "61", `{"i": {"n": 1}}`),
	}
	var merge func(done, a, b []*change.Event)
	merge = func(done, a, b []*change.Event) {
		if len(a) > 0 {
			merge(append(done[:len(done):len(done)], a[0]), a[1:], b)
		}
		if len(b) > 0 {
			merge(append(done[:len(done):len(done)], b[0]), a, b[1:])
		}
		if len(a)+len(b) > 0 {
			return
		}
		waves := change.Waves(done, false)
		require.Len(t, waves, 1)
		assert.ElementsMatch(t, []change.Op{
			{Key: left[0].Key, Also: []bson.Raw{left[1].Key}, Existed: true, Removed: true, InTransaction: true},
			{Key: reached[0].Key, Also: []bson.Raw{reached[2].Key}, Document: parse(`{"_id": 7, "k": 61, "n": 1}`), InTransaction: true},
		}, change.Fold(waves[0]))
	}
	merge(nil, left, reached)
}
