package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// This file is about a target that is kept behind on purpose, and about what the source has done meanwhile.

// PendingEvent is something that the source has done after the checkpoint that destroys or reshapes data.
type PendingEvent struct {
	OpTime `json:",inline"`
	// Kind is the server's name of a schema change, or deletes or updates for a burst.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Count     int64  `json:"count"`
	Detail    string `json:"detail,omitempty"`
}

func opTime(at bson.Timestamp) OpTime { return OpTime{TS: clock.Text(at), ISODate: clock.Date(at)} }

// Pending lists those, oldest first. It writes nothing.
func (in *Instance) Pending(ctx context.Context) (events []PendingEvent, err error) {
	ofShares, err := fromShares(ctx, in, func(share *Instance) ([]replicate.Loss, error) { return share.allPending(ctx) })
	losses := slices.Concat(ofShares...)
	slices.SortStableFunc(losses, func(a, b replicate.Loss) int { return a.At.Compare(b.At) })
	// Every share sees the drop of a database.
	for _, loss := range slices.Compact(losses) {
		events = append(events, PendingEvent{OpTime: opTime(loss.At), Kind: loss.Kind, Namespace: loss.Namespace, Count: loss.Count, Detail: loss.Detail})
	}
	return events, err
}

func (in *Instance) allPending(ctx context.Context) (losses []replicate.Loss, err error) {
	err = in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		d, progress, err := c.store.ReadBoth(ctx)
		if err != nil {
			return err
		}
		if !progress.Begun() || d.State == Idle || progress.Checkpoint.Milestones.Sealed {
			return refuse("nothing is pending, as no replication is under way", "")
		}
		losses, err = in.pending(ctx, c, d, progress, true)
		return err
	})
	return losses, err
}

func (in *Instance) pending(ctx context.Context, c *clusters, d state.Replication, progress state.Progress, withBursts bool) ([]replicate.Loss, error) {
	asking, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	if err := c.checkExisting(asking, d, progress); err != nil {
		return nil, err
	}
	now, err := c.source.Now(asking)
	if err != nil {
		return nil, err
	}
	from, logged := progress.Checkpoint.Lanes.Position().Through, time.Now()
	return replicate.Pending(ctx, c.source, d.Plan.Selection, from, now, withBursts, func(at bson.Timestamp) {
		if time.Since(logged) > reportEvery {
			logged = time.Now()
			in.log.Info("progress", "task", "pending", "percent", 100*int64(at.T-from.T)/int64(now.T-from.T+1), "at", clock.Date(at))
		}
	})
}

// checkPendingDrops lists those that a target which is held back would apply by catching up, and refuses them unless they are forced.
func (in *Instance) checkPendingDrops(ctx context.Context, force bool) error {
	return in.onShares(ctx, func(share *Instance) error { return share.checkOwnPendingDrops(ctx, force) })
}

func (in *Instance) checkOwnPendingDrops(ctx context.Context, force bool) error {
	var (
		d        state.Replication
		progress state.Progress
	)
	err := in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		d, progress, err = c.store.ReadBoth(ctx)
		return err
	})
	if err != nil || !d.Plan.HoldsBack() || !progress.Begun() || d.State != Running && d.State != Paused {
		return err
	}
	if !d.Plan.Before.IsZero() && !force {
		return refuse("to catch up would go past the pause before "+stream.After(d.Plan.Before).String(),
			"`pcsm finalize --without-source` promotes the target once it has paused there; --force applies all that follows")
	}
	return in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		losses, err := in.pending(ctx, c, d, progress, false)
		var drops []string
		for _, loss := range losses {
			if loss.Drops() {
				drops = append(drops, loss.String())
				in.log.Warn("catching up applies: " + loss.String())
			}
		}
		if err != nil || force || len(drops) == 0 {
			return err
		}
		return refuse("the target is held back, and to catch up would apply: "+some(drops),
			"if one was a mistake, run `pcsm pause --before` its time, and `pcsm finalize --without-source`; --force applies them")
	})
}

// PauseBefore asks that everything earlier than a time of the source be applied, and nothing else. It says whether a source that answers has passed that time.
func (in *Instance) PauseBefore(ctx context.Context, before bson.Timestamp) (past bool, err error) {
	err = in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		furthest := progress.Checkpoint.Lanes.Furthest()
		switch {
		case d.State != Running && d.State != Paused:
			return cannot("pause", d)
		case !progress.Checkpoint.Milestones.SyncCompleted:
			return refuse("cannot pause before a time: the first clone has not caught up", "run `pcsm once --until-caught-up` first")
		case furthest.Covers(before):
			return errPassed(before, furthest)
		}
		if err := c.checkNotSwapped(ctx, *d, briefLook); err != nil {
			return err
		}
		if c.store.Share == 0 && c.reachSource(ctx, longLook) == nil {
			now, err := c.source.Now(ctx)
			past = err == nil && !now.Before(before)
		}
		if d.Plan.Before == before && (d.Plan.PausedBefore || d.State == Running) {
			return state.ErrUnchanged
		}
		d.Enter(Running, nil)
		d.Plan.Before, d.Plan.PausedBefore = before, false
		return nil
	})
	return past, err
}

func errPassed(before bson.Timestamp, at stream.Position) error {
	return refuse(fmt.Sprintf("cannot pause before %s: the target has passed that time, and is at %s", stream.After(before), at), "")
}

// pauseBefore pauses also if an earlier holder passed the time before it heard of it, and then says so.
func (p *pass) pauseBefore() error {
	at := p.engine.Progress().Checkpoint.Lanes.Position()
	return p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Revision != p.desired.Revision {
			return state.ErrUnchanged
		}
		d.Enter(Paused, nil)
		if d.Plan.PausedBefore = !at.Covers(d.Plan.Before); !d.Plan.PausedBefore {
			d.Enter(Paused, errPassed(d.Plan.Before, at))
			d.Plan.Before = bson.Timestamp{}
		}
		return nil
	})
}

// checkMayCompare refuses a verify or a repair that would have to pull the target past its delay.
func checkMayCompare(operation string, d state.Replication, atThePresent bool) error {
	if d.State == Finalized || d.Plan.Comparable() && (!atThePresent || !d.Plan.HoldsBack()) {
		return nil
	}
	return refuse("cannot "+operation+": the target is held back, and the source has no snapshot of so early a time",
		"see what catching up would apply with `pcsm pending`; then run `pcsm amend --delay 0`, and `pcsm resume` to lift a `pause --before`")
}

// checkDelay compares a delay with the time that the source's oplog covers.
func checkDelay(delay, window time.Duration) string {
	if delay == 0 || delay < window*3/4 {
		return ""
	}
	return fmt.Sprintf("the delay of %s is over three quarters of the %s that the source's oplog covers", delay, window.Round(time.Second))
}
