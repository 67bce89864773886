package change

import (
	"bytes"
	"strings"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// AppendSet appends {$set: …} if that does exactly what the diff does to the document
// it was made from, which is when it only overwrites plainly named fields and array elements.
// Otherwise it returns dst as it was, and false.
func AppendSet(dst []byte, diff bson.Raw) ([]byte, bool) {
	outer, out := bsoncore.AppendDocumentStart(dst)
	inner, out := bsoncore.AppendDocumentElementStart(out, "$set")
	out, ok := appendAssignments(out, "", diff)
	if !ok {
		return dst, false
	}
	return rawbson.EndDocument(rawbson.EndDocument(out, inner), outer), true
}

func appendAssignments(dst []byte, path string, diff []byte) ([]byte, bool) {
	array, ok := false, true
	for section, value := range rawbson.Fields(diff) {
		switch {
		case section == "a":
			array = true
		case section == "u" && !array:
			for name, field := range rawbson.Fields(rawbson.Document(value)) {
				if dst, ok = appendAssignment(dst, path, name, field); !ok {
					return nil, false
				}
			}
		case array && strings.HasPrefix(section, "u"):
			dst, ok = appendAssignment(dst, path, section[1:], value)
		case strings.HasPrefix(section, "s") && plainName(section[1:]):
			dst, ok = appendAssignments(dst, path+section[1:]+".", rawbson.Document(value))
		default:
			ok = false
		}
		if !ok {
			return nil, false
		}
	}
	return dst, true
}

func appendAssignment(dst []byte, path, name string, value bsoncore.Value) ([]byte, bool) {
	// Operators check the names inside a value more strictly than diffs do.
	nested := value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
	if !plainName(name) || nested && bytes.IndexByte(value.Data, '$') >= 0 {
		return nil, false
	}
	dst = append(append(append(dst, byte(value.Type)), path...), name...)
	return append(append(dst, 0), value.Data...), true
}

// plainName excludes _id because $set, unlike a pipeline, cannot give it another type of the same value.
func plainName(name string) bool {
	return name != "" && name[0] != '$' && !strings.Contains(name, ".") && name != "_id"
}

// IsPlainReplacement says that a document can be sent as one. A top-level name that starts with $ would be taken
// for an operator, and an empty one can crash a mongos.
func IsPlainReplacement(doc bson.Raw) bool {
	for name := range rawbson.Fields(doc) {
		if name == "" || strings.HasPrefix(name, "$") {
			return false
		}
	}
	return true
}

// HasEmptyTimestamp says that a top-level field other than _id is Timestamp(0, 0),
// which some servers replace with the current time.
func HasEmptyTimestamp(doc bson.Raw) bool {
	for name, value := range rawbson.Fields(doc) {
		if t, i, ok := value.TimestampOK(); ok && t == 0 && i == 0 && name != "_id" {
			return true
		}
	}
	return false
}

// SetsEmptyTimestamp is HasEmptyTimestamp for the values that a diff writes.
func SetsEmptyTimestamp(diff bson.Raw) bool {
	for section, value := range rawbson.Fields(diff) {
		if (section == "u" || section == "i") && HasEmptyTimestamp(rawbson.Document(value)) {
			return true
		}
	}
	return false
}
