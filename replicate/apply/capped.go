package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/state"
)

// firstAttemptBytes is small, because an attempt that turns out too large for a run cannot be made smaller.
const firstAttemptBytes = 256 << 10

// routed is an event with where it goes.
type routed struct {
	to    *Destination
	event *change.Event
}

// applyCapped writes outside any transaction, in attempts that grow while they are quick.
func (a *Applier) applyCapped(ctx context.Context, events []routed) error {
	for bytes := firstAttemptBytes; len(events) > 0; {
		started, count := time.Now(), attemptLength(events, a.State.Checkpoint.Capped, bytes)
		if err := a.attempt(ctx, events[:count]); err != nil {
			return err
		}
		if events = events[count:]; time.Since(started) < a.Pace.Aim() {
			bytes *= 2
		}
	}
	return nil
}

// attemptLength says how many events make the next attempt: those of an unfinished one, or whole cluster times of about so many bytes.
func attemptLength(events []routed, capped state.Capped, bytes int) int {
	redo := events[0].event.Token <= capped.Attempt
	for n := 1; n < len(events); n++ {
		previous, next := events[n-1].event, events[n].event
		if bytes -= len(previous.Raw); redo && next.Token > capped.Attempt || !redo && bytes <= 0 && !previous.Time.Equal(next.Time) {
			return n
		}
	}
	return len(events)
}

// attempt first records how far it will go. A successor that finds the record redoes all of that, idempotently,
// in the collections that were not finished. To redo less would put old documents behind newer ones.
func (a *Applier) attempt(ctx context.Context, events []routed) error {
	record := &a.State.Checkpoint.Capped
	if record.Drift != "" {
		db, name, _ := strings.Cut(strings.TrimPrefix(record.Drift, "write to "), ".")
		return catalog.Blame("write to", change.Namespace{DB: db, Name: name}, catalog.ErrDrift)
	}
	redo := events[0].event.Token <= record.Attempt
	if !redo {
		record.Attempt, record.Finished = events[len(events)-1].event.Token, nil
		if err := a.State.CommitControl(ctx, state.Commit{}); err != nil {
			return err
		}
	}
	var todo work
	for _, e := range events {
		if !slices.Contains(record.Finished, e.to.Key) {
			todo.add(e.to, e.event)
		}
	}
	for left := todo.order; record.Done < record.Attempt; {
		round := left[:min(len(left), state.SchemaWorkers)]
		if err := a.writeRound(ctx, round, todo, redo); err != nil {
			return err
		}
		if left = left[len(round):]; len(left) == 0 {
			record.Done, record.Finished = record.Attempt, nil
		}
		if err := a.State.CommitControl(ctx, state.Commit{}); err != nil {
			return err
		}
		a.Activity.Worked()
	}
	return nil
}

// writeRound writes one collection on each slot, and adds them to those that are finished.
func (a *Applier) writeRound(ctx context.Context, round []*Destination, todo work, redo bool) error {
	failures := make([]error, len(round))
	var writers sync.WaitGroup
	for slot, to := range round {
		if redo {
			to.Trust = Doubtful
		}
		writers.Go(func() { failures[slot] = a.writeCapped(lease.OnSlot(ctx, slot), slot, to, todo.events[to]) })
	}
	writers.Wait()
	record := &a.State.Checkpoint.Capped
	for slot, err := range failures {
		if errors.Is(err, catalog.ErrDrift) && !errors.Is(err, catalog.ErrTargetGone) {
			record.Drift = "write to " + round[slot].String()
			return errors.Join(err, a.State.CommitControl(ctx, state.Commit{}))
		}
		if err == nil {
			record.Finished = append(record.Finished, round[slot].Key)
		}
	}
	return cmp.Or(failures...)
}

// writeCapped must not make the copy evict what the source kept. The source's evictions all come as deletes.
func (a *Applier) writeCapped(ctx context.Context, slot int, to *Destination, events []*change.Event) error {
	if a.Repairing(to.Collection) {
		save := func(ctx context.Context) error { return a.displace(ctx, slot, to, events) }
		if err := a.State.Commit(ctx, slot, state.Commit{Documents: save}); err != nil {
			return err
		}
	}
	// Only an insert evicts. Growth that came after the last one must come after it here too.
	cut := len(events)
	for cut > 0 && events[cut-1].Kind != change.Insert {
		cut--
	}
	first, rest := change.Fold(events[:cut]), change.Fold(events[cut:])
	// Where sizes may not be the source's at the time of an insert, the cap is lifted meanwhile.
	unfolded := func(op change.Op) bool { return op.Document != nil && len(op.Diffs) > 0 }
	lift := !to.Filling && (to.Trust == Doubtful || slices.ContainsFunc(first, unfolded))
	if lift {
		if err := a.Schema.OpenCap(ctx, to.Collection); err != nil {
			return failedWrite(to.Collection, catalog.AsDrift(err))
		}
	}
	for _, ops := range [][]change.Op{first, rest} {
		if len(ops) == 0 {
			continue
		}
		if err := a.State.Held.Check(ctx); err != nil {
			return err
		}
		if err := to.write(a.State.Held.Killable(ctx), &writer{target: a.Target}, slices.Values(ops)); err != nil {
			return err
		}
	}
	if lift {
		return a.Schema.CloseCap(ctx, to.Collection)
	}
	return nil
}
