package replicate

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// commitSpread is how many seconds apart the shards of one transaction are expected to commit, at most.
const commitSpread = 60

// mayBeMidMove says that an unsettled insert may have replaced a document whose last events on its old shard are still to come.
func (e *Engine) mayBeMidMove(collection *catalog.Collection, event *change.Event) bool {
	return collection.ShardKey != nil && !collection.Follows() && event.Time.T <= e.State.Checkpoint.Unsettled.T+commitSpread
}

// awaitDeparture handles a batch that ended inside a move between shards, after its insert and
// before its delete. It has the next attempt reach the delete, which then goes first.
func (e *Engine) awaitDeparture(ctx context.Context, batch stream.Batch, failure error) error {
	collision, collided := errors.AsType[*apply.Collision](failure)
	if !collided || e.Source.Info().CommitsAtOneTime() {
		return failure
	}
	arrivals := map[string][]*change.Event{}
	for n := range batch.Events {
		if event := &batch.Events[n]; event.Kind == change.Insert && event.Session != nil {
			arrivals[string(event.ID().Data)] = append(arrivals[string(event.ID().Data)], event)
		}
	}
	if len(arrivals) == 0 {
		return failure
	}
	until, err := e.Source.Now(ctx)
	if err != nil {
		return err
	}
	if limit := (bson.Timestamp{T: batch.End.Through.T + commitSpread}); until.After(limit) {
		until = limit
	}
	var departure change.Event
	deletes := bson.M{"operationType": "delete", "ns.db": collision.Collection.SourceName.DB, "ns.coll": collision.Collection.SourceName.Name}
	err = stream.Scan(ctx, e.Source, e.plan.Selection, deletes, batch.End.Through, until, func(event *change.Event) bool {
		for _, arrival := range arrivals[string(event.ID().Data)] {
			if event.Token > batch.End.Token && event.CompletesMove(arrival) {
				departure = *event
			}
		}
		return true
	})
	var commit state.Commit
	if checkpoint := e.State.Checkpoint; departure.Token > checkpoint.MustInclude {
		checkpoint.MustInclude = departure.Token
	} else if commit.Unsettled = departure.Time; err == nil && !departure.Time.After(checkpoint.Unsettled) {
		// A schema event lies between the two, so the insert must take the old document's place. That has been tried.
		err = failure
	}
	if err != nil {
		return err
	}
	if err := e.State.CommitControl(ctx, commit); err != nil {
		return err
	}
	return fmt.Errorf("a document of %s is between two shards: %w", collision.Collection, cluster.ErrUnavailable)
}

// diagnose tells drift from what sharding does by right, and readies the target for another attempt.
func (e *Engine) diagnose(ctx context.Context, failure error) error {
	collision, collided := errors.AsType[*apply.Collision](failure)
	mixed, isMixed := errors.AsType[apply.MixedSchema](failure)
	switch {
	case isMixed:
		return e.allowMixedSchema(ctx, mixed.Collection.Key, failure)
	case cluster.HasCode(failure, cluster.NoPrepareWithArbiters):
		return fmt.Errorf("%w; a shard of the target has an arbiter: %s", failure, cluster.ArbiterAdvice)
	case collided:
		return cluster.Quoting(collision.Detail, e.explainCollision(ctx, collision, failure))
	case errors.Is(failure, catalog.ErrTargetGone) && !e.Target.Info().KeepsUUIDs():
		if moved, err := e.AdoptMovedCollections(ctx); err != nil || moved {
			return errors.Join(err, fmt.Errorf("a collection has moved on the target: %w", cluster.ErrUnavailable))
		}
	}
	return failure
}

func (e *Engine) allowMixedSchema(ctx context.Context, key string, failure error) error {
	if _, err := e.State.Fence(ctx); err != nil {
		return err
	}
	if err := e.load(ctx); err != nil {
		return err
	}
	// A small collection's copy is recorded only with its documents, and is made again.
	collection := e.schema.Get(key)
	if collection == nil {
		return failure
	}
	collection.NoteTranslation(catalog.MixedSchemaNote)
	if collection.OnTarget() {
		if err := e.schema.AllowMixedSchema(ctx, collection); err != nil {
			return catalog.Blame("modify", collection.SourceName.Namespace, err)
		}
	}
	if err := e.commit(ctx, state.Commit{Catalog: catalog.Edit{Changed: []*catalog.Collection{collection}}}); err != nil {
		return err
	}
	return cluster.Unavailable(collection.String() + ": " + catalog.MixedSchemaNote)
}

func (e *Engine) explainCollision(ctx context.Context, collision *apply.Collision, failure error) error {
	collection := collision.Collection
	if collection.TargetShardKey != nil {
		// A transaction that is still open would hold up a chunk's move, and with it all that follows.
		if _, err := e.State.Fence(ctx); err != nil {
			return err
		}
		orphans, err := sharding.Orphans(ctx, e.Target, collection.TargetName().Namespace)
		if err != nil {
			return err
		}
		if orphans > 0 {
			return fmt.Errorf("an insert into %s waits for the target to delete what a chunk's move left behind, "+
				"which takes orphanCleanupDelaySecs (%s): %w", collection, collision.Detail, cluster.ErrUnavailable)
		}
	}
	switch {
	case collection.Shared:
		return catalog.Fault{Namespace: collection.SourceName.Visible(), Err: fmt.Errorf(
			"in the target's %s, a document that --where leaves out may have the same _id or unique key (%s); change or move that one, then run `pcsm repair`",
			collection, collision.Detail)}
	case collection.ShardKey != nil:
		if err := e.schema.Mirror(ctx, collection); err != nil {
			return err
		}
		return catalog.Fault{Namespace: collection.SourceName.Visible(), Err: fmt.Errorf(
			"%s has one _id on two shards of the source, and the target would hold both in one place (%s); "+
				"give each document its own _id, then run `pcsm repair`, as you should if something else wrote to the target",
			collection, collision.Detail)}
	case collection.TargetShardKey != nil:
		// Unlike drift, this is tried again: an orphan may have gone just now.
		return catalog.Fault{Namespace: collection.SourceName.Visible(), Err: errors.New(failure.Error())}
	}
	return failure
}

// AdoptMovedCollections follows movePrimary and resharding on the target, which change a UUID.
// So would a drop and a create, which is why each such copy is swept again.
func (e *Engine) AdoptMovedCollections(ctx context.Context) (bool, error) {
	if _, err := e.State.Fence(ctx); err != nil {
		return false, err
	}
	if err := e.load(ctx); err != nil {
		return false, err
	}
	present, err := catalog.List(ctx, e.Target, e.plan.Selection.OnTarget())
	if err != nil {
		return false, err
	}
	uuids := map[change.Namespace]change.UUID{}
	for _, listed := range present {
		uuids[listed.Namespace] = listed.UUID
	}
	// Another copy under the name is no move, but a rename that a killed holder did not get to record.
	known := map[change.UUID]bool{catalog.NoUUID: true}
	for _, collection := range e.schema.All() {
		known[collection.Target] = known[collection.Target] || collection.OnTarget()
	}
	var moved []*catalog.Collection
	for _, collection := range e.schema.All() {
		if uuid := uuids[collection.TargetName().Namespace]; collection.OnTarget() && !known[uuid] {
			e.Log.Warn("the target's collection has a new UUID, so it is compared again", "namespace", collection.String())
			collection.Target, collection.Description = uuid, catalog.Outdated
			moved = append(moved, collection)
		}
	}
	tasks := state.TaskEdit{CancelCollections: moved}
	for _, collection := range moved {
		tasks.Added = append(tasks.Added, state.NewTask(collection, state.Repair))
	}
	return len(moved) > 0, e.State.Commit(ctx, lease.Control, state.Commit{Catalog: catalog.Edit{Changed: moved}, Tasks: tasks})
}
