package replicate

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// dropAgreed drops, without saving them, the collections that a start has listed and that nobody has written since.
// This is the consent's only use: whatever is in the way later is saved first.
func (e *Engine) dropAgreed(ctx context.Context, present map[change.Namespace]catalog.Listed, mayDrop func(catalog.Listed) bool) error {
	if !e.plan.DropExisting {
		return nil
	}
	consent, err := e.State.ReadConsent(ctx, e.plan.Generation)
	if err != nil {
		return err
	}
	listedThen, agreed := map[change.UUID]bool{}, map[change.UUID]catalog.Listed{}
	for _, uuid := range consent.Collections {
		listedThen[uuid] = uuid != catalog.NoUUID
	}
	for _, listed := range present {
		if listedThen[listed.UUID] && mayDrop(listed) {
			agreed[listed.UUID] = listed
		}
	}
	if len(agreed) == 0 {
		return nil
	}
	if err := e.removeWritten(ctx, agreed, consent.At); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(state.SchemaWorkers)
	for _, listed := range agreed {
		group.Go(func() error {
			err := e.schema.DropListed(ctx, listed)
			if err == nil {
				e.Activity.Worked()
			}
			return err
		})
	}
	return group.Wait()
}

// removeWritten leaves only what the target's own stream shows to be as it was. A delete loses nothing that a drop would keep.
func (e *Engine) removeWritten(ctx context.Context, agreed map[change.UUID]catalog.Listed, since bson.Timestamp) error {
	const stepsOfScanning = 3
	scanning, cancel := context.WithTimeout(ctx, stepsOfScanning*e.Pace.Aim())
	defer cancel()
	now, err := e.Target.Now(ctx)
	if err == nil {
		writes := bson.M{"operationType": bson.M{"$in": bson.A{"insert", "update", "replace"}}}
		err = stream.Scan(scanning, e.Target, e.plan.Selection.OnTarget(), writes, since, now, func(event *change.Event) bool {
			delete(agreed, event.UUID)
			return len(agreed) > 0
		})
	}
	if err == nil || ctx.Err() != nil || scanning.Err() == nil && cluster.Transient(err) {
		return err
	}
	e.Log.Warn("the target's oplog does not show whether it has been written since the start, so what is dropped is saved first", "error", err)
	clear(agreed)
	return nil
}
