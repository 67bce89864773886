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
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

// FirstWrite returns a selected namespace that has been written on the source since a time, or "".
func FirstWrite(ctx context.Context, source *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (string, error) {
	now, err := source.Now(ctx)
	if err != nil {
		return "", err
	}
	written := ""
	err = stream.Scan(ctx, source, selected, nil, since, now, func(event *change.Event) bool {
		if ns := event.Namespace(); event.Kind == change.Schema || selected.Has(ns.DB, ns.Name) {
			written = catalog.Visible(ns).String()
		}
		return written == ""
	})
	return written, err
}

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
	todo := make(chan *catalog.Collection, len(e.catalog.All()))
	for _, collection := range e.catalog.All() {
		if collection.RestoredBy != request && (collection.NeedsRestoring() || len(collection.Unrestored) > 0) {
			todo <- collection
		}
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
				if err := e.catalog.Restore(ctx, collection, withSource); err != nil {
					return fmt.Errorf("finalize %s: %w", collection.Visible(), err)
				}
				collection.RestoredBy = request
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
