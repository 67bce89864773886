package change

import (
	"testing"

	"pcsm/replicate/rawbson"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// wellFormed says that a server could have sent it, with no name twice in one document.
func wellFormed(doc []byte) bool {
	if length, _, ok := bsoncore.ReadLength(doc); !ok || int(length) != len(doc) || len(doc) < 5 {
		return false
	}
	start, again := bsoncore.AppendDocumentStart(nil)
	seen := map[string]bool{}
	for name, value := range rawbson.Fields(doc) {
		nested := value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
		if seen[name] || nested && !wellFormed(value.Data) {
			return false
		}
		seen[name], again = true, bsoncore.AppendValueElement(again, name, value)
	}
	return string(rawbson.EndDocument(again, start)) == string(doc)
}

// applyAlone applies one diff that fits, as the server's own diffs do.
func applyAlone(doc, diff bson.Raw) (bson.Raw, bool) {
	applied, left := Compact(doc, []bson.Raw{diff})
	return applied, len(left) == 0
}

func FuzzMergedDiffsDoWhatTheyDoOneByOne(f *testing.F) {
	doc := raw(f, `{"a": {"b": 1, "c": [1, {"d": 2}]}, "z": 1}`)
	diffs := raws(f, []string{
		`{"d": {"z": false}, "i": {"y": 1}}`, `{"i": {"z": [1], "a": {"b": 2}}}`, `{"u": {"z": {}}, "sa": {"u": {"b": 3}}}`,
		`{"sa": {"sc": {"a": true, "s1": {"i": {"e": 1}}, "u2": 5}}}`,
	})
	for _, first := range diffs {
		for _, second := range diffs {
			f.Add([]byte(doc), []byte(first), []byte(second))
		}
	}
	f.Fuzz(func(t *testing.T, doc, first, second []byte) {
		_, merged := Compact(nil, []bson.Raw{first, second})
		if !wellFormed(doc) || !wellFormed(first) || !wellFormed(second) {
			return
		}
		between, firstFits := applyAlone(doc, first)
		want, secondFits := applyAlone(between, second)
		if got, left := Compact(doc, merged); firstFits && secondFits && len(left) == 0 {
			require.Equal(t, want, got)
		}
	})
}

func FuzzASetIsWellFormedOrLeavesNoTrace(f *testing.F) {
	for diff := range sets {
		f.Add([]byte(raw(f, diff)))
	}
	f.Fuzz(func(t *testing.T, diff []byte) {
		set, ok := AppendSet(nil, diff)
		if !ok {
			require.Empty(t, set)
		} else if wellFormed(diff) {
			require.NoError(t, bson.Raw(set).Validate())
		}
	})
}

func FuzzAParsedEventCanBeApplied(f *testing.F) {
	f.Add([]byte(raw(f, updateEvent)))
	f.Fuzz(func(t *testing.T, bytes []byte) {
		if !wellFormed(bytes) {
			return
		}
		if event, err := Parse(bytes); err == nil && event.Kind != Schema {
			require.Less(t, Lane(event.ID(), false, 3), 3)
			require.Len(t, Fold([]*Event{&event, &event}), 1)
		}
	})
}
