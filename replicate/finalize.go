package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

// Seal ends the stream for good, and with it all that was yet to be cloned, repaired or verified:
// the target is about to take writes of its own. differs says that the caller knows it to be unlike the source.
func (e *Engine) Seal(ctx context.Context, differs bool) error {
	if e.stream != nil {
		e.stream.Close()
		e.stream = nil
	}
	const mostNamed = 100
	var incomplete []string
	for _, collection := range e.schema.All() {
		if e.State.Tasks.Writing(collection.Key) {
			incomplete = append(incomplete, collection.String())
		}
	}
	slices.Sort(incomplete)
	milestones := &e.State.Checkpoint.Milestones
	milestones.Sealed, milestones.Incomplete = true, strings.Join(incomplete[:min(len(incomplete), mostNamed)], ", ")
	return e.commit(ctx, state.Commit{Differs: differs, Tasks: state.TaskEdit{CancelActions: []state.Action{state.Clone, state.Repair, state.Verify}}})
}

// Restore gives the sealed target its unique and TTL behaviour. It says whether it finished before stop ended.
// A new request tries again what an earlier one could not restore.
func (e *Engine) Restore(ctx, stop context.Context, request string, withSource bool) (bool, error) {
	e.Activity.Await(activity.Wait{What: "the target to make its indexes unique again, which reads each of them", OnServer: true, NeedsTime: true})
	todo := slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool {
		return c.RestoredBy == request || !c.NeedsRestoring() && len(c.Unrestored) == 0
	})
	return e.restoreAll(ctx, stop, todo, request, func(ctx context.Context, collection *catalog.Collection) error {
		return e.schema.Restore(ctx, collection, withSource)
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
	for slot := range state.SchemaWorkers {
		group.Go(func() error {
			for stop.Err() == nil {
				collection, more := <-todo
				if !more {
					break
				}
				if err := restore(ctx, collection); err != nil {
					return fmt.Errorf("restore %s: %w", collection, err)
				}
				collection.RestoredBy = by
				if err := e.State.Commit(ctx, slot, state.Commit{Catalog: catalog.Edit{Changed: []*catalog.Collection{collection}}}); err != nil {
					return err
				}
				e.Activity.Worked()
			}
			return nil
		})
	}
	err := group.Wait()
	return err == nil && len(todo) == 0, err
}
