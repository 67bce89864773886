package change

import (
	"slices"
	"strings"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// A document can have two fields of one name, and a diff does not say which it means: $unset removes the first
// and a pipeline can remove both, with the same diff. A server that applies a diff changes all of them.

// RemovesField says that a diff removes a field, at any depth.
func RemovesField(diff bson.Raw) bool {
	for section, value := range rawbson.Fields(diff) {
		if section == "d" || strings.HasPrefix(section, "s") && RemovesField(rawbson.Document(value)) {
			return true
		}
	}
	return false
}

// Overwrite returns a diff that puts one value wherever the given diff writes or removes one, and the number of
// those places. Applying it first does not change what the given diff makes of a document.
func Overwrite(diff bson.Raw, with bsoncore.Value) (overwrite bson.Raw, places int) {
	start, dst := bsoncore.AppendDocumentStart(nil)
	// The sections of a diff must come in order: d and u are joined, and then come i and the nested diffs.
	for _, joined := range [][]string{{"d", "u"}, {"i"}} {
		before := places
		section, longer := bsoncore.AppendDocumentElementStart(dst, joined[len(joined)-1])
		for name, fields := range rawbson.Fields(diff) {
			if slices.Contains(joined, name) {
				for field := range rawbson.Fields(rawbson.Document(fields)) {
					longer, places = bsoncore.AppendValueElement(longer, field, with), places+1
				}
			}
		}
		if places > before {
			dst = rawbson.EndDocument(longer, section)
		}
	}
	for section, value := range rawbson.Fields(diff) {
		switch {
		case section == "a":
			dst = bsoncore.AppendValueElement(dst, section, value)
		case strings.HasPrefix(section, "s"):
			if nested, count := Overwrite(rawbson.Document(value), with); count > 0 {
				dst, places = bsoncore.AppendDocumentElement(dst, section, nested), places+count
			}
		case len(section) > 1 && section[0] == updateField:
			dst, places = bsoncore.AppendValueElement(dst, section, with), places+1
		}
	}
	return rawbson.EndDocument(dst, start), places
}

// EntersDuplicate says that a diff changes something inside a field whose name doc has twice.
func EntersDuplicate(diff, doc bson.Raw) bool {
	nested := map[string]bson.Raw{}
	for section, value := range rawbson.Fields(diff) {
		if name, ok := strings.CutPrefix(section, "s"); ok {
			nested[name] = rawbson.Document(value)
		}
	}
	entered := map[string]bool{}
	for name, value := range rawbson.Fields(doc) {
		if inner, found := nested[name]; found {
			container := value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
			if entered[name] || container && EntersDuplicate(inner, value.Data) {
				return true
			}
			entered[name] = true
		}
	}
	return false
}
