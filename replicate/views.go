package replicate

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

const (
	viewsListedEvery  = 5 * time.Second
	viewsListedAtOnce = 16
)

// viewSearch stands for the event that 6.0 does not send when system.views is dropped.
// It runs beside the stream, since it takes a question for each database that has views.
type viewSearch struct {
	// result is nil while no search is under way.
	result chan lostViews
	ended  time.Time
}

type lostViews struct {
	names []change.Namespace
	err   error
}

// findLostViews has the sweep drop each view once the stream has passed the time at which it was missed, unless an event explains it.
func (e *Engine) findLostViews(ctx, stop context.Context) error {
	search := &e.views
	if e.Source.Info().Version.AtLeast(cluster.Version{7}) || e.barrier != nil || e.pausesBefore() {
		return nil
	}
	if search.result == nil && time.Since(search.ended) > viewsListedEvery {
		result, views := make(chan lostViews, 1), e.viewsByDatabase()
		search.result = result
		go func() { result <- e.searchViews(ctx, views) }()
	}
	// A goal is not reached until one search has ended.
	if len(search.result) == 0 && (e.goal.IsZero() || !search.ended.IsZero()) {
		return nil
	}
	select {
	case <-stop.Done():
		return nil
	case found := <-search.result:
		*search = viewSearch{ended: time.Now()}
		var lost []*catalog.Collection
		for _, name := range found.names {
			if view := e.schema.WithUUID(name, catalog.NoUUID); view != nil && !e.State.Tasks.Writing(view.Key) {
				view.Description, lost = catalog.Outdated, append(lost, view)
			}
		}
		return cmp.Or(found.err, e.addTasks(ctx, lost, always(state.Clone)))
	}
}

func (e *Engine) viewsByDatabase() map[string][]change.Namespace {
	views := map[string][]change.Namespace{}
	for _, view := range e.schema.All() {
		if name := view.SourceName.Namespace; view.IsView() && view.OnTarget() {
			views[name.DB] = append(views[name.DB], name)
		}
	}
	return views
}

func (e *Engine) searchViews(ctx context.Context, views map[string][]change.Namespace) (found lostViews) {
	var mutex sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(viewsListedAtOnce)
	for db, names := range views {
		group.Go(func() error {
			listing, err := catalog.ListDatabase(ctx, e.Source, db, bson.M{"type": "view"})
			if err != nil {
				return err
			}
			e.Activity.Alive()
			mutex.Lock()
			defer mutex.Unlock()
			found.names = append(found.names, slices.DeleteFunc(names, func(name change.Namespace) bool {
				return slices.ContainsFunc(listing, func(listed catalog.Listed) bool { return listed.Namespace == name })
			})...)
			return nil
		})
	}
	found.err = group.Wait()
	return found
}
