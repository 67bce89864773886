package sweep

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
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
		step := s.Pace.Sweep.Begin(rawbson.Size(docs) * state.SchemaWorkers)
		err := s.State.Commit(ctx, slot, state.Commit{Saving: &saving, Documents: func(ctx context.Context) error {
			return s.Displaced.Save(ctx, slot, catalog.TargetName{Namespace: listed.Namespace}, docs)
		}})
		if step.End(err); err == nil {
			s.Activity.Worked()
			s.Activity.SweepMoves()
		}
		return err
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
