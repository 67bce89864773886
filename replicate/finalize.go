package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/sweep"
)

// Seal ends the stream for good, and with it all that was yet to be cloned, repaired or verified:
// the target is about to take writes of its own.
func (e *Engine) Seal(ctx context.Context) error {
	if e.stream != nil {
		e.stream.Close()
		e.stream = nil
	}
	const mostNamed = 100
	var incomplete []string
	for _, collection := range e.catalog.All() {
		if e.tasks.Writing(collection.Key) {
			incomplete = append(incomplete, collection.Visible().String())
		}
	}
	slices.Sort(incomplete)
	progress := &e.checkpoint.Progress
	progress.Sealed, progress.Incomplete = true, strings.Join(incomplete[:min(len(incomplete), mostNamed)], ", ")
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{Set: bson.M{"progress": *progress}}, func(ctx context.Context) error {
		return e.tasks.CancelAll(ctx, sweep.Clone, sweep.Repair, sweep.Verify)
	})
}

// Restore gives the sealed target its unique and TTL behaviour. It says whether it finished before stop ended.
// A new request tries again what an earlier one could not restore.
func (e *Engine) Restore(ctx, stop context.Context, request string, withSource bool) (bool, error) {
	// A step here can outlast the invocation. This shows that the term was not spent stuck.
	if err := e.Report(ctx); err != nil {
		return false, err
	}
	todo := slices.DeleteFunc(e.catalog.All(), func(c *catalog.Collection) bool {
		return c.RestoredBy == request || !c.NeedsRestoring() && len(c.Unrestored) == 0
	})
	return e.restoreAll(ctx, stop, todo, request, func(ctx context.Context, collection *catalog.Collection) error {
		return e.catalog.Restore(ctx, collection, withSource)
	})
}

// restoreAll commits each collection as it is done. It says whether it finished before stop ended.
func (e *Engine) restoreAll(ctx, stop context.Context, collections []*catalog.Collection, by string,
	restore func(context.Context, *catalog.Collection) error,
) (bool, error) {
	todo := make(chan *catalog.Collection, len(collections))
	for _, collection := range collections {
		todo <- collection
	}
	close(todo)
	group, ctx := errgroup.WithContext(ctx)
	for slot := range checkpoint.MostLanes {
		group.Go(func() error {
			for stop.Err() == nil {
				collection, more := <-todo
				if !more {
					break
				}
				if err := restore(ctx, collection); err != nil {
					return fmt.Errorf("restore %s: %w", collection.Visible(), err)
				}
				collection.RestoredBy = by
				err := e.Held.Commit(ctx, slot, lease.Update{}, func(ctx context.Context) error {
					return e.catalog.Save(ctx, catalog.Edit{Changed: []*catalog.Collection{collection}})
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return err == nil && len(todo) == 0, err
}
