package replicate

import (
	"context"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

// onSlots works on as many collections at once as there are slots. It says whether it finished before stop ended.
func onSlots(ctx, stop context.Context, slots int, collections []*catalog.Collection, work func(context.Context, int, *catalog.Collection) error) (bool, error) {
	todo := make(chan *catalog.Collection, len(collections))
	for _, collection := range collections {
		todo <- collection
	}
	close(todo)
	group, ctx := errgroup.WithContext(ctx)
	for slot := range slots {
		group.Go(func() error {
			for stop.Err() == nil {
				collection, more := <-todo
				if !more {
					break
				}
				if err := work(ctx, slot, collection); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return err == nil && len(todo) == 0, err
}

// forEach changes collections, and commits each as it is done. It says whether it finished before stop ended.
func (e *Engine) forEach(ctx, stop context.Context, verb string, collections []*catalog.Collection,
	change func(context.Context, *catalog.Collection) (state.Commit, error),
) (bool, error) {
	return onSlots(ctx, stop, state.SchemaWorkers, collections, func(ctx context.Context, slot int, collection *catalog.Collection) error {
		commit, err := change(ctx, collection)
		if err != nil {
			return catalog.Blame(verb, collection.SourceName.Namespace, err)
		}
		commit.Catalog.Changed = []*catalog.Collection{collection}
		if err = e.State.Commit(ctx, slot, commit); err == nil {
			e.Activity.Worked()
		}
		return err
	})
}
