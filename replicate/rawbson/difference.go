package rawbson

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// FirstDifference is the path of the first field in which two documents differ, by name, type or value. It is empty if either is nil.
func FirstDifference(a, b []byte) string {
	if a == nil || b == nil {
		return ""
	}
	these, _ := bsoncore.Document(a).Elements()
	those, _ := bsoncore.Document(b).Elements()
	for n := range max(len(these), len(those)) {
		switch {
		case n == len(these):
			return those[n].Key()
		case n == len(those):
			return these[n].Key()
		case bytes.Equal(these[n], those[n]):
			continue
		}
		this, that := these[n].Value(), those[n].Value()
		nested := this.Type == bsoncore.TypeEmbeddedDocument || this.Type == bsoncore.TypeArray
		if nested && this.Type == that.Type && these[n].Key() == those[n].Key() {
			return these[n].Key() + "." + FirstDifference(this.Data, that.Data)
		}
		return these[n].Key()
	}
	return ""
}
