package sweep

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
)

// SavingStore is the state collection that says how far each collection has been saved, until all of it is.
const SavingStore = "saving"

type saving struct {
	// Repair is the request that it is saved for. Another starts over, as the documents may have changed since.
	Repair string `bson:"repair"`
	Min    []byte `bson:"min"`
}

// Keep saves all documents of a target's collection, in steps that a later invocation goes on from.
func (s *Sweeper) Keep(ctx context.Context, repair string, listed catalog.Listed) error {
	target := s.Catalog.Target
	if full, err := listed.HoldsDocuments(ctx, target); err != nil || !full {
		return err
	}
	s.Log.Warn("saving a collection's documents before it is dropped", "namespace", listed.Visible().String(), "savedIn", displaced.Namespace)
	store, id := target.State().Collection(SavingStore), bson.M{"_id": listed.UUID.Binary()}
	var progress saving
	err := target.Ensure(ctx, cluster.StateDatabase, SavingStore)
	if err == nil {
		err = store.FindOne(ctx, bson.M{"_id": listed.UUID.Binary(), "repair": repair}).Decode(&progress)
	}
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	slot, on := lease.SlotOf(ctx)
	if !on {
		slot = checkpoint.Control
	}
	find := findRange(listed.Collection(bson.Timestamp{}), listed.UUID, progress.Min, nil, tastedDocuments)
	err = s.inSteps(ctx, target, listed.DB, find, func(docs []bson.Raw, next []byte) error {
		return apply.Commit(ctx, s.Held, slot, lease.Update{}, func(ctx context.Context) (err error) {
			if next == nil {
				_, err = store.DeleteOne(ctx, id)
			} else {
				_, err = store.ReplaceOne(ctx, id, saving{repair, next}, options.Replace().SetUpsert(true))
			}
			if err != nil {
				return err
			}
			return s.Displaced.Save(ctx, slot, listed.Namespace, docs)
		})
	})
	if err != nil {
		return fmt.Errorf("save %s before it is dropped: %w", listed.Visible(), err)
	}
	return nil
}

// inSteps reads a find by _id to its end. Each step comes with the bound at which the next begins, or nil.
func (s *Sweeper) inSteps(ctx context.Context, side *cluster.Cluster, db string, find cluster.Doc, visit func(docs []bson.Raw, next []byte) error) error {
	cursor, err := side.Open(ctx, db, find)
	if err != nil {
		return err
	}
	defer cursor.Close()
	stepBytes := s.Pace.Bytes() / workers
	for docs := []bson.Raw(nil); ; {
		reply, err := cursor.Next(ctx)
		if err == nil {
			err = s.Pace.Wait(ctx, len(reply))
		}
		if err != nil {
			return err
		}
		cursor.Fit(reply, stepBytes, min(s.Pace.Documents(), replyGrowth*len(reply)))
		docs = append(docs, reply...)
		for count := stepLength(docs, stepBytes, cursor.Exhausted()); count >= 0; count = stepLength(docs, stepBytes, cursor.Exhausted()) {
			if count == len(docs) {
				return visit(docs, nil)
			}
			if err := visit(docs[:count], boundAt(docs[count])); err != nil {
				return err
			}
			docs = docs[count:]
		}
		docs = append([]bson.Raw(nil), docs...)
	}
}
