package reconcile

import (
	"context"
	"errors"
	"sync"
	"time"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
)

// health is what a run knows of the stored [state.Health]. Failures to store it are only logged: no result depends on it.
type health struct {
	mutex  sync.Mutex
	loaded bool
	sizes  pace.Sizes
	// waiting says that a wait is stored, and published is that wait if this run has stored it.
	waiting   bool
	published activity.Wait
}

// loadHealth starts the run's pace from the last run's, once.
func (r *run) loadHealth(ctx context.Context) error {
	stored, err := r.clusters().store.ReadHealth(ctx)
	h := &r.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err != nil {
		return err
	}
	if !h.loaded {
		r.pace.Resume(stored.Sizes)
	}
	h.loaded, h.sizes, h.waiting = true, stored.Sizes, stored.Waiting.What != ""
	return nil
}

func (r *run) saveSizes(ctx context.Context) {
	h := &r.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if sizes := r.pace.Sizes(); h.loaded && sizes != h.sizes {
		if err := r.clusters().store.SaveSizes(ctx, sizes); err != nil {
			r.log.Debug("the sizes of steps are not stored", "error", err)
			return
		}
		r.log.Debug("the sizes of steps have changed", "sizes", sizes)
		h.sizes = sizes
	}
}

// saveWaiting stores what the run is waiting for, with the error that it has ended in, if any.
func (r *run) saveWaiting(ctx context.Context, generation string, reading activity.Reading, cause error) {
	h := &r.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.published == reading.Wait && cause == nil {
		return
	}
	waiting := state.Waiting{Generation: generation, What: describeWait(reading)}
	if !errors.Is(cause, errNoProgress) {
		waiting.Failure = state.FailureOf(cause)
	}
	if err := r.clusters().store.SaveWaiting(ctx, waiting, reading.Lasted); err != nil {
		r.log.Debug("the wait is not stored", "error", err)
		return
	}
	h.waiting, h.published = true, reading.Wait
	if cause == nil {
		r.log.Info("waiting for " + waiting.What)
	}
}

func (r *run) clearWaiting(ctx context.Context) error {
	h := &r.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !h.waiting {
		return nil
	}
	err := r.clusters().store.ClearWaiting(ctx)
	if err == nil {
		h.waiting, h.published = false, activity.Wait{}
	}
	return err
}

// hasPublished says that the stored wait is this run's own.
func (h *health) hasPublished() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.published.What != ""
}

// publishHealth runs beside a pass, since a step that is too large may keep that from ever reporting.
func (r *run) publishHealth(ctx context.Context, held *lease.Held, generation string) {
	const every = 250 * time.Millisecond
	for clock.Sleep(ctx, every); ctx.Err() == nil; clock.Sleep(ctx, every) {
		r.pace.SetLatency(r.limits().roundTrip, held.Latency())
		r.saveSizes(ctx)
		if reading := r.activity.Read(); reading.Lasted >= r.limits().stallThreshold() {
			r.saveWaiting(ctx, generation, reading, nil)
		}
	}
}
