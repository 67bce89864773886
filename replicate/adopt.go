package replicate

import (
	"context"
	"maps"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// A replication that adopts begins with the target's own collections as its copies. On the way back they go on
// from the moment at which they were last copied the other way. Any other is taken by its name, and repaired.

// forward is the replication that the way back turns round. Its state is in what is now the source.
type forward struct {
	checkpoint *state.Checkpoint
	copied     []*catalog.Collection
	renames    selection.Renames
}

// readForward returns nil unless that state is still there, and is of an exact copy.
func (e *Engine) readForward(ctx context.Context) (*forward, error) {
	store := state.In(e.Source, e.State.Address)
	d, err := store.Read(ctx)
	if err != nil || !e.plan.Resumes || d.Plan.Generation != e.plan.Turns || d.State != state.Finalized {
		if state.Unreadable(err) {
			return nil, nil
		}
		return nil, err
	}
	progress, err := store.ReadCheckpoint(ctx, d.Plan)
	if err != nil || progress.Inexact() || progress.Checkpoint.Promotion.From.IsZero() {
		return nil, err
	}
	copied, err := store.ReadCopied(ctx)
	return &forward{checkpoint: progress.Checkpoint, copied: copied, renames: d.Plan.Selection.Renames}, err
}

// adopt is makeRoom for a plan that adopts.
func (e *Engine) adopt(ctx context.Context, s survey) (beginning, error) {
	first := beginning{from: s.before, repair: e.plan.Repair.ID}
	turned, err := e.readForward(ctx)
	if turned != nil && err == nil {
		promotion := turned.checkpoint.Promotion
		if first.adopting, err = promotion.Evidence.Resumes(ctx, e.Source, stream.After(promotion.From)); first.adopting {
			first.from, first.unsettled, first.collections = promotion.From, promotion.Unsettled, e.reverse(turned, s.target)
		}
	}
	if err != nil {
		return first, err
	}
	if e.plan.Resumes && !first.adopting {
		e.Log.Warn("the source cannot show all that has changed since it was finalized, so everything is compared")
	}
	// The stream will bring what has become of those.
	known := &catalog.Catalog{Source: e.Source, Selection: e.plan.Selection}
	known.Fill(first.collections, nil)
	first.collections = append(first.collections, unknownAmong(known, s)...)
	sourceDatabases := map[string]bool{}
	for _, listed := range s.source {
		sourceDatabases[e.plan.Selection.Renames.Apply(listed.Namespace).DB] = true
	}
	for name, occupant := range s.target {
		if e.plan.Resumes && e.plan.Mirrors(occupant, e.owners, e.Source.Info().ID) {
			if err := e.schema.Displace(ctx, occupant); err != nil {
				return first, err
			}
			delete(s.target, name)
		}
	}
	// What else the target has in the source's databases may be left from an older copy, and so is a difference.
	maps.DeleteFunc(s.target, func(name change.Namespace, _ catalog.Listed) bool { return sourceDatabases[name.DB] })
	return first, nil
}

// canBeCopy says that a target's collection is of the kind that the source's is.
func canBeCopy(onTarget catalog.Listed, collection *catalog.Collection) bool {
	return onTarget.Namespace == collection.TargetName().Namespace && (onTarget.UUID == catalog.NoUUID) == collection.IsView()
}

// reverse turns the forward catalog round, and takes what it adopts out of the target's listing.
func (e *Engine) reverse(turned *forward, present map[change.Namespace]catalog.Listed) (collections []*catalog.Collection) {
	for _, was := range turned.copied {
		name := was.TargetName()
		if !e.plan.Selection.Has(name.DB, name.Name) {
			continue
		}
		// A view that is there has been renamed without an error before.
		inNewNames := func(options catalog.Spec) catalog.Spec {
			options, _ = catalog.RenameInView(was.SourceName.Namespace, options, turned.renames)
			return options
		}
		collection := catalog.NewCollection(e.plan.Selection, name.Namespace, was.Target, inNewNames(was.Options))
		collection.Indexes, collection.Size, collection.Count, collection.Replaces = was.Indexes, was.Size, was.Count, true
		collection.ShardKey, collection.UniqueKey = was.TargetShardKey, was.UniqueKey && sharding.SameKey(was.ShardKey, was.TargetShardKey)
		collections = append(collections, collection)
		original, exists := present[collection.TargetName().Visible()]
		delete(present, collection.TargetName().Visible())
		if !exists || !canBeCopy(original, collection) {
			continue
		}
		if collection.AdoptUnchecked(original.UUID); was.Phase == catalog.Following && was.HasHad(original.UUID) {
			collection.Adopt(original.UUID)
			// The forward catalog does not keep up with collMod.
			collection.Options, collection.Replaces, collection.TargetShardKey = inNewNames(original.Options), false, was.ShardKey
			if was.Follows() {
				collection.FirstTargetShardKey = was.FirstTargetShardKey
			}
		}
	}
	return collections
}
