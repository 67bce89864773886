package replicate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// This file keeps the target behind the source on purpose: by a delay, or before a time.

// commitSeconds is how far apart the shards of a source are taken to commit one transaction, at most.
const commitSeconds = 5

// stopPoint is the last time that a pause before a time lets through. whole says that no transaction across shards spans it.
type stopPoint struct {
	at    bson.Timestamp
	whole bool
}

// delay is zero until the first clone has caught up, as that needs snapshots of the present.
func (e *Engine) delay() time.Duration {
	if !e.Running || !e.plan.Before.IsZero() || !e.State.Checkpoint.Milestones.SyncCompleted {
		return 0
	}
	return e.plan.Delay
}

func (e *Engine) pausesBefore() bool { return e.Running && !e.plan.Before.IsZero() }

// nearStop is as far as a sharded source's stream may go before the transactions around the stop are known.
func (e *Engine) nearStop() bson.Timestamp {
	return clock.Ago(e.plan.Before, commitSeconds*time.Second)
}

func (e *Engine) limit() stream.Limit {
	limit, furthest := e.applier.Limit(), e.State.Checkpoint.Lanes.Furthest()
	limit.Hold = stream.Hold{Delay: e.delay(), Begun: furthest.Through}
	if !furthest.BetweenTransactions {
		limit.Hold.Begun = clock.JustAfter(furthest.Through)
	}
	if e.draining {
		limit.Patience = 0
	}
	if e.pausesBefore() {
		limit.Hold.Until, limit.Hold.Delay = cmp.Or(e.stop.at, e.nearStop()), e.plan.Delay
	}
	return limit
}

// findStop moves the stop back to before any transaction that some shard committed earlier than the time, and another later.
func (e *Engine) findStop(ctx context.Context) error {
	from, before := e.State.Checkpoint.Lanes.Position(), e.plan.Before
	switch {
	case !e.pausesBefore() || !e.stop.at.IsZero():
		return nil
	case e.Source.Info().CommitsAtOneTime():
		e.stop.at = clock.JustBefore(before)
		return nil
	case !from.Covers(e.nearStop()):
		return nil
	}
	settled := bson.Timestamp{T: before.T + commitSeconds}
	if now, err := e.Source.Now(ctx); err != nil || now.Before(settled) {
		return err
	}
	type span struct{ first, last bson.Timestamp }
	spans := map[string]span{}
	err := stream.Skim(ctx, e.Source, e.plan.Selection, inTransactions, from.Through, settled, func(event *change.Event) bool {
		e.Activity.Alive()
		id := transactionOf(event)
		spans[id] = span{cmp.Or(spans[id].first, event.Time), event.Time}
		return true
	})
	if err != nil {
		return fmt.Errorf("find the transactions around the time to pause: %w", err)
	}
	at := clock.JustBefore(before)
	for _, s := range slices.SortedFunc(maps.Values(spans), func(a, b span) int { return b.first.Compare(a.first) }) {
		if !s.first.After(at) && s.last.After(at) {
			at = clock.JustBefore(s.first)
		}
	}
	if at != clock.JustBefore(before) {
		e.Log.Warn("pausing a little earlier, as a transaction across shards spans the time", "through", clock.Text(at))
	}
	e.stop = stopPoint{at: at, whole: e.State.Checkpoint.Quiet || at.T > from.Through.T+1}
	return nil
}

// AtStop says that the target has all that a pause before a time lets through.
func (e *Engine) AtStop() bool {
	checkpoint := e.State.Checkpoint
	return !e.stop.at.IsZero() && e.held && !e.marksMove && checkpoint.Consistent() && checkpoint.Lanes.Position().Covers(e.stop.at)
}

// stepDelayed is a step whose sweep reads the source's past, and never pulls the stream on.
func (e *Engine) stepDelayed(ctx, stop context.Context) error {
	if err := e.follow(ctx, stop); err != nil {
		return err
	}
	progress := e.Progress()
	// A capped collection can be read only as it is now.
	needsPresent := func(c *catalog.Collection) bool { return c.Capped() && e.State.Tasks.Writing(c.Key) }
	switch {
	case !progress.Sweeping() && !e.spreadIsDue():
		return nil
	case e.plan.Verify.ID == "" && progress.Tasks[state.Verify] > 0:
		return e.giveUpVerify(ctx)
	case !e.plan.Comparable() || progress.Tasks.Writing() > 0 && slices.ContainsFunc(e.schema.All(), needsPresent):
		e.Activity.AwaitSweep(awaitingNoDelay, time.Now())
		return nil
	case !e.held || !e.State.Checkpoint.Consistent() || e.barrier != nil:
		return nil
	}
	e.Activity.OnTime() // Whatever the sweep has just described, it can read only a delay later.
	return e.sweep(ctx, stop)
}

var awaitingNoDelay = activity.Wait{
	What: "the delay to be lifted, as a collection must be cloned or compared at the present: see `pcsm pending`, then `pcsm amend --delay 0`",
}
