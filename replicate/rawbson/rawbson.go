// Package rawbson reads and writes BSON without decoding it. Its results point into the bytes that they came from.
package rawbson

import (
	"encoding/json/jsontext"
	"iter"
	"strconv"
	"unsafe"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Fields walks a document without allocating. It stops at the first malformed element.
func Fields(doc []byte) iter.Seq2[string, bsoncore.Value] {
	return func(yield func(string, bsoncore.Value) bool) {
		if len(doc) < 5 {
			return
		}
		for rest := doc[4 : len(doc)-1]; len(rest) > 0; {
			name, afterName, ok := bsoncore.ReadKeyBytes(rest[1:])
			if !ok {
				return
			}
			value, afterValue, ok := bsoncore.ReadValue(afterName, bsoncore.Type(rest[0]))
			if !ok || !yield(View(name), value) {
				return
			}
			rest = afterValue
		}
	}
}

// IDOf is the _id of a document or of a documentKey.
func IDOf(doc bson.Raw) bsoncore.Value {
	for name, value := range Fields(doc) {
		if name == "_id" {
			return value
		}
	}
	return bsoncore.Value{}
}

// View shares the bytes, which nothing changes once a server has sent them.
func View(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }

// Text is a string value, or empty for any other.
func Text(value bsoncore.Value) string {
	if value.Type != bsoncore.TypeString || len(value.Data) < 5 {
		return ""
	}
	return View(value.Data[4 : len(value.Data)-1])
}

// Document is an embedded document, or nil for any other value.
func Document(value bsoncore.Value) bson.Raw {
	if value.Type != bsoncore.TypeEmbeddedDocument {
		return nil
	}
	return value.Data
}

// Describe renders a value as relaxed Extended JSON. Of a long one, it gives the start as a string.
func Describe(value bsoncore.Value) string {
	const prefix, suffix, longest = `{"v":`, "}", 500
	text, err := bson.MarshalExtJSON(bson.Raw(bsoncore.NewDocumentBuilder().AppendValue("v", value).Build()), false, false)
	if err != nil {
		return strconv.Quote("a malformed " + value.Type.String())
	}
	if text = text[len(prefix) : len(text)-len(suffix)]; len(text) > longest {
		text, _ = jsontext.AppendQuote(nil, string(text[:longest])+"…") // A character that was cut in two is replaced.
	}
	return string(text)
}

// EndDocument closes the document or array that begins at start.
func EndDocument(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}

// BeginsWithID is false for a document that no server would store as it is: each moves the _id to the front.
func BeginsWithID(doc bson.Raw) bool { return len(doc) > 9 && string(doc[5:9]) == "_id\x00" }

// Size is the total of the documents' bytes.
func Size(docs []bson.Raw) int {
	size := 0
	for _, doc := range docs {
		size += len(doc)
	}
	return size
}

// Key is a value as a map's key. Values that a server holds equal, such as 1 and 1.0, have different keys.
func Key(value bsoncore.Value) string { return string(rune(value.Type)) + View(value.Data) }
