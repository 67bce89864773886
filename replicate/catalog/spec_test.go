package catalog

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func spec(t *testing.T, text string) Spec {
	t.Helper()
	var doc bson.Raw
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &doc), text)
	return Spec(doc)
}

func TestIndexesAreTheSameUnlessTheyBehaveDifferently(t *testing.T) {
	index := spec(t, `{"name": "i", "key": {"a": 1, "b": 1}, "sparse": true, "expireAfterSeconds": 5}`)
	for other, want := range map[string]bool{
		`{"expireAfterSeconds": 5.0, "key": {"a": 1, "b": 1}, "name": "i", "sparse": 1, "unique": false, "background": true}`: true,
		`{"name": "i", "key": {"a": 1, "b": 1}, "sparse": true, "expireAfterSeconds": 5, "collation": {"locale": "simple"}}`:  true,
		`{"name": "i", "key": {"b": 1, "a": 1}, "sparse": true, "expireAfterSeconds": 5}`:                                     false,
		`{"name": "i", "key": {"a": 1, "b": 1}, "sparse": true, "expireAfterSeconds": 6}`:                                     true,
		`{"name": "i", "key": {"a": 1, "b": 1}, "sparse": true, "expireAfterSeconds": 5, "hidden": true}`:                     false,
		`{"name": "i", "key": {"a": 1, "b": 1}, "expireAfterSeconds": 5}`:                                                     false,
	} {
		assert.Equal(t, want, SameIndex(index, spec(t, other)), other)
	}
	// Only an index of one field expires anything.
	assert.False(t, SameIndex(spec(t, `{"key": {"a": 1}, "expireAfterSeconds": 5}`), spec(t, `{"key": {"a": 1}, "expireAfterSeconds": 6}`)))
}

func TestUniqueAndTTLAreSuspendedAndAUniqueIndexWithTheKeysOfAnotherWaitsForFinalize(t *testing.T) {
	plain := spec(t, `{"name": "plain", "key": {"a": 1}}`)
	c := &Collection{Phase: Following, Indexes: []Spec{
		spec(t, `{"name": "double", "key": {"a": 1}, "unique": true}`), plain,
		spec(t, `{"name": "both", "key": {"b": 1}, "unique": true, "expireAfterSeconds": 5}`),
	}}

	assert.Equal(t, []Spec{plain, spec(t, `{"name": "both", "key": {"b": 1}}`)}, c.WantedIndexes(false))
	assert.Equal(t, c.Indexes, c.WantedIndexes(true))
	assert.True(t, c.NeedsRestoring())
	c.Indexes = []Spec{plain}
	assert.False(t, c.NeedsRestoring())
}

func TestOptionsDifferOnlyInWhatHasAnEffect(t *testing.T) {
	source := &Collection{Options: spec(t, `{"validationLevel": "strict", "validator": {}, "expireAfterSeconds": 5,
		"collation": {"locale": "fr", "version": "57.1"}}`)}
	onTarget := Listed{Options: spec(t, `{"collation": {"locale": "fr", "version": "73.0"}}`)}

	assert.Empty(t, new(Catalog).OptionDifferences(source, onTarget, false))
	assert.Equal(t, []string{"expireAfterSeconds"}, new(Catalog).OptionDifferences(source, onTarget, true))
	onTarget.Options = spec(t, `{"collation": {"locale": "de"}, "validationLevel": "off"}`)
	assert.ElementsMatch(t, []string{"collation", "validationLevel"}, new(Catalog).OptionDifferences(source, onTarget, false))
}
