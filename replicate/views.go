package replicate

import (
	"context"
	"slices"
	"time"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sweep"
)

const viewsListedEvery = 5 * time.Second

// findLostViews stands for the event that 6.0 does not send when system.views is dropped.
// The sweep drops each view once the stream has passed the time at which it was missed, unless an event explains it.
func (e *Engine) findLostViews(ctx context.Context) error {
	if e.Source.Info().Version.AtLeast(cluster.Version{7}) || time.Since(e.viewsListed) < viewsListedEvery || e.barrier != nil {
		return nil
	}
	e.viewsListed = time.Now()
	lost, err := e.catalog.LostViews(ctx)
	if err != nil {
		return err
	}
	lost = slices.DeleteFunc(lost, func(view *catalog.Collection) bool { return e.tasks.Writing(view.Key) })
	for _, view := range lost {
		view.Described = false
	}
	return e.addTasks(ctx, lost, sweep.Clone)
}
