package sweep

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/rawbson"
)

// indexWeight estimates the cache that the documents' index keys take. An index can have a key for each
// element of an array, a wildcard for each field, and a text index for each word.
func indexWeight(collection *catalog.Collection, docs []bson.Raw) int {
	const bytesPerKey, bytesPerWord = 64, 8
	elements := 0
	for _, doc := range docs {
		elements += 1 + arrayElements(doc)
	}
	keys := 0
	for _, index := range collection.Indexes {
		if index.Has("weights") || bytes.Contains(index.Sub("key"), []byte("$**")) {
			keys += rawbson.Size(docs) / bytesPerWord
		} else {
			keys += elements
		}
	}
	return keys * bytesPerKey
}

func arrayElements(doc []byte) (count int) {
	for _, value := range rawbson.Fields(doc) {
		if value.Type == bsoncore.TypeArray {
			for range rawbson.Fields(value.Data) {
				count++
			}
		}
		if value.Type == bsoncore.TypeArray || value.Type == bsoncore.TypeEmbeddedDocument {
			count += arrayElements(value.Data)
		}
	}
	return count
}
