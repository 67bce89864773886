// Package displaced saves the documents that a repair replaces or deletes, for a person to look through.
package displaced

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

const (
	// Database is the user's to drop.
	Database   = cluster.StateDatabase + "_displaced"
	collection = "documents"
	// Namespace is where the records are.
	Namespace = Database + "." + collection

	// A document that is larger or deeper than this might not fit inside another, and is saved as bytes.
	largestNested, deepestNested = 15 << 20, 99
	partBytes                    = 8 << 20
)

// record holds one document, or one part of its bytes.
type record struct {
	Namespace string    `bson:"namespace"`
	SavedAt   time.Time `bson:"savedAt"`
	Document  bson.Raw  `bson:"document,omitempty"`
	// PartOf is the same in all parts of a document, and Part counts from 1.
	PartOf bson.ObjectID `bson:"partOf,omitempty"`
	Part   int           `bson:"part,omitempty"`
	Bytes  []byte        `bson:"bytes,omitempty"`
}

// Store is the target's displaced database, which it creates only when there is something to save.
type Store struct {
	target *cluster.Cluster
	writer *state.Writer

	mutex   sync.Mutex
	created bool
}

// In returns a target's store, whose documents the writer counts.
func In(target *cluster.Cluster, writer *state.Writer) *Store {
	return &Store{target: target, writer: writer}
}

// Save belongs in a fenced transaction on that slot: the one that removes the documents, or an earlier one.
func (s *Store) Save(ctx context.Context, slot int, from catalog.TargetName, docs []bson.Raw) error {
	if len(docs) == 0 {
		return nil
	}
	var records []record
	for _, doc := range docs {
		records = appendRecords(records, record{Namespace: from.String(), SavedAt: time.Now()}, doc)
	}
	err := s.create(ctx)
	if err == nil {
		_, err = s.target.Client.Database(Database).Collection(collection).InsertMany(ctx, records)
	}
	if err != nil {
		return fmt.Errorf("save documents in %s: %w", Namespace, err)
	}
	return s.writer.CountSaved(ctx, slot, len(docs))
}

func appendRecords(records []record, r record, doc bson.Raw) []record {
	if len(doc) <= largestNested && depth(doc) <= deepestNested {
		r.Document = doc
		return append(records, r)
	}
	r.PartOf = bson.NewObjectID()
	for part := range slices.Chunk(doc, partBytes) {
		r.Part, r.Bytes = r.Part+1, part
		records = append(records, r)
	}
	return records
}

func depth(doc []byte) int {
	deepest := 0
	for _, value := range rawbson.Fields(doc) {
		if value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray {
			deepest = max(deepest, depth(value.Data))
		}
	}
	return deepest + 1
}

func (s *Store) create(ctx context.Context) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.created {
		return nil
	}
	err := s.target.Ensure(mongo.NewSessionContext(ctx, nil), Database, collection)
	s.created = err == nil
	return err
}
