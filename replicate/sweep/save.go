package sweep

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

// Save saves all documents of a target's collection for a request, in steps that a later run goes on from.
func (s *Sweeper) Save(ctx context.Context, request string, listed catalog.Listed) error {
	target := s.Catalog.Target
	if full, err := listed.HoldsDocuments(ctx, target); err != nil || !full {
		return err
	}
	s.Log.Warn("saving a collection's documents before it is dropped", "namespace", listed.Visible().String(), "savedIn", displaced.Namespace)
	saving, err := s.State.BeginSaving(ctx, listed.UUID, request)
	if err != nil {
		return err
	}
	slot, on := lease.SlotOf(ctx)
	if !on {
		slot = lease.Control
	}
	find := findRange(listed, saving.Next, nil, tastedDocuments)
	err = s.inSteps(ctx, target, listed.DB, find, func(docs []bson.Raw, next []byte) error {
		saving.Next = next
		return s.commitSaving(ctx, slot, docs, state.Commit{Saving: &saving, Documents: func(ctx context.Context) error {
			return s.Displaced.Save(ctx, slot, catalog.TargetName{Namespace: listed.Namespace}, docs)
		}})
	})
	if err != nil {
		return fmt.Errorf("save %s before it is dropped: %w", listed.Visible(), err)
	}
	return nil
}

// Evict saves and deletes a task's single documents, so that they are not copied yet. To repeat it does no harm.
func (s *Sweeper) Evict(ctx context.Context, task *state.Task) error {
	target, collection := s.Catalog.Target, s.Catalog.Get(task.Collection)
	find := findIn(collection.Copy(), s.Catalog.OwnPart(collection), task, nil, tastedDocuments)
	return s.inSteps(ctx, target, collection.TargetName().DB, find, func(docs []bson.Raw, _ []byte) error {
		filters := make([]bson.Raw, len(docs))
		for n, doc := range docs {
			filters[n] = apply.Locate(doc, collection.TargetShardKey)
		}
		return s.commitSaving(ctx, lease.Control, docs, state.Commit{Documents: func(ctx context.Context) error {
			if err := s.Displaced.Save(ctx, lease.Control, collection.TargetName(), docs); err != nil {
				return err
			}
			return apply.Delete(ctx, target, collection, filters)
		}})
	})
}

func (s *Sweeper) commitSaving(ctx context.Context, slot int, docs []bson.Raw, commit state.Commit) error {
	step := s.Pace.Sweep.Begin(rawbson.Size(docs) * state.SchemaWorkers)
	err := s.State.Commit(ctx, slot, commit)
	if step.End(err); err == nil {
		s.Activity.Worked()
		s.Activity.SweepMoves()
	}
	return err
}

// inSteps reads a find by _id to its end. Each step comes with the bound at which the next begins, or nil.
func (s *Sweeper) inSteps(ctx context.Context, side *cluster.Cluster, db string, find cluster.Doc, visit func(docs []bson.Raw, next []byte) error) error {
	cursor, err := side.Open(ctx, db, find)
	if err != nil {
		return err
	}
	defer cursor.Close()
	for docs := []bson.Raw(nil); ; {
		stepBytes := s.Pace.Sweep.Bytes() / state.SchemaWorkers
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
