package change

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func TestOverwriteReachesEachPlaceThatADiffWritesOrRemoves(t *testing.T) {
	diff := raw(t, `{"d": {"a": false}, "u": {"b": 1}, "i": {"c": {"x": 1}},
		"sl": {"a": true, "l": 5, "u0": 1, "s2": {"d": {"e": false}}}, "sm": {"a": true, "l": 1}}`)

	overwrite, places := Overwrite(diff, bsoncore.Value{Type: bsoncore.TypeNull})

	assert.Equal(t, raw(t, `{"u": {"a": null, "b": null}, "i": {"c": null}, "sl": {"a": true, "u0": null, "s2": {"u": {"e": null}}}}`), overwrite)
	assert.Equal(t, 5, places)
}

func TestRemovesFieldLooksAtSectionsAndNotAtValues(t *testing.T) {
	assert.True(t, RemovesField(raw(t, `{"sl": {"a": true, "s2": {"d": {"e": false}}}}`)))
	assert.False(t, RemovesField(raw(t, `{"u": {"d": 1}, "i": {"s": {"d": {"e": false}}}, "sl": {"a": true, "u0": {"d": 1}}}`)))
}

func TestEntersDuplicateFollowsOnlyTheDiffsOwnPaths(t *testing.T) {
	doc := raw(t, `{"l": [0, {"o": {"x": 1}, "o": 5}], "o": {"x": 1}}`)

	assert.True(t, EntersDuplicate(raw(t, `{"sl": {"a": true, "s1": {"so": {"u": {"x": 2}}}}}`), doc))
	assert.False(t, EntersDuplicate(raw(t, `{"sl": {"a": true, "s1": {"i": {"p": 1}}}, "so": {"u": {"x": 2}}}`), doc))
}
