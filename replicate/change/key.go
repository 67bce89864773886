package change

import (
	"strings"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// effect is what a diff does to one path.
type effect int

const (
	keeps effect = iota
	replaces
	// patches changes something inside the path's value.
	patches
)

// Touches says that a diff may change one of the dotted paths that name the fields of key.
func Touches(diff, key []byte) bool {
	for path := range rawbson.Fields(key) {
		if TouchesPath(diff, path) {
			return true
		}
	}
	return false
}

// TouchesPath is Touches for one dotted path.
func TouchesPath(diff []byte, path string) bool {
	_, effect := effectOn(diff, path)
	return effect != keeps
}

// effectOn also returns the value that is set, which is zero for one that is removed. Any change to an array may be one to a path through it.
func effectOn(diff []byte, path string) (bsoncore.Value, effect) {
	field, rest, nested := strings.Cut(path, ".")
	for section, value := range rawbson.Fields(diff) {
		switch {
		case section == string(nestedDiff)+field && nested && lookup(rawbson.Document(value), "a").Type != bsoncore.TypeBoolean:
			return effectOn(rawbson.Document(value), rest)
		case section == string(nestedDiff)+field:
			return bsoncore.Value{}, patches
		case len(section) != 1 || section[0] == nestedDiff || lookup(rawbson.Document(value), field).Type == 0:
		case section[0] == deleteField:
			return bsoncore.Value{}, replaces
		default:
			return lookup(rawbson.Document(value), path), replaces
		}
	}
	return bsoncore.Value{}, keeps
}

func lookup(doc bson.Raw, path string) bsoncore.Value {
	if len(doc) == 0 {
		return bsoncore.Value{}
	}
	return bsoncore.Document(doc).Lookup(strings.Split(path, ".")...)
}

// KeyOf is the documentKey that doc has under the dotted paths that name the fields of pattern.
func KeyOf(doc bson.Raw, pattern []byte) bson.Raw {
	key := bsoncore.NewDocumentBuilder()
	for path := range rawbson.Fields(pattern) {
		if value := lookup(doc, path); value.Type != 0 && path != "_id" {
			key.AppendValue(path, value)
		}
	}
	return bson.Raw(key.AppendValue("_id", rawbson.IDOf(doc)).Build())
}

// HasKey says that doc has each value of a documentKey.
func HasKey(doc, key bson.Raw) bool {
	for path, value := range rawbson.Fields(key) {
		if own := lookup(doc, path); !own.Equal(value) && (own.Type != 0 || value.Type != bsoncore.TypeNull) {
			return false
		}
	}
	return true
}
