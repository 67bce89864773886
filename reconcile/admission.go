package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
)

// A standby reads the holder's progress, and checks that it could reach the source, this often.
const (
	goalPoll    = 100 * time.Millisecond
	sourceCheck = 3 * time.Second
)

// need is what the desired state asks of this invocation.
type need int

const (
	// over is nothing more; later is nothing yet.
	over need = iota
	later
	now
)

// admit is one round of checks. It is bounded, so that a hung connection is given up for another.
func (run *invocation) admit() (need, error) {
	ctx, cancel := context.WithTimeout(run.stop, min(run.admitPatience, max(leastFarewell, run.patienceLeft())))
	defer cancel()
	wanted, err := run.examine(ctx, run.clusters.Load())
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		run.admitPatience = min(2*run.admitPatience, lostContact)
	}
	return wanted, err
}

func (run *invocation) examine(ctx context.Context, c *clusters) (need, error) {
	if err := c.identifyTarget(ctx); err != nil {
		return over, err
	}
	d, err := c.readDesired(ctx)
	if err == nil && d.Revision == 0 && !run.options.Resident {
		d, err = run.beginFirst(ctx, c, d)
	}
	// An instance that waits on an idle target writes to it, which must not be the cluster that is really the source.
	if err == nil && d.State == Idle && !run.joined() && (run.options.Resident || run.options.RunFor > 0) {
		err = run.checkIdle(ctx, c, d)
	}
	if err != nil {
		return over, err
	}
	if d.State == Running && time.Since(run.admitted) < sourceCheck && (run.options.Goal == NoGoal || time.Since(run.polled) < goalPoll) {
		return now, nil
	}
	progress, err := c.readCheckpoint(ctx, d)
	if err != nil {
		return over, err
	}
	wanted, err := run.assess(d, progress)
	if err == nil && wanted == now {
		err = run.checkSource(ctx, c, d, progress)
	}
	if err != nil || run.options.Goal == NoGoal || wanted != now || run.polled.IsZero() {
		run.polled = time.Now()
		return wanted, err
	}
	// The holder may have reached the goal.
	run.polled = time.Now()
	if progress, _, err = replicate.ReadProgress(ctx, c.target.State(), d.Plan); err != nil || run.reaches(d, progress) {
		return over, err
	}
	return now, nil
}

func (run *invocation) checkIdle(ctx context.Context, c *clusters, d desired) error {
	if !run.options.Resident {
		return c.checkNotSwapped(ctx, d, briefLook)
	}
	if err := c.checkPair(ctx); err != nil {
		return err
	}
	up, err := c.readUpstream(ctx)
	if err != nil {
		return err
	}
	return c.checkDirection(d, up)
}

// beginFirst begins the replication on a target that has never had state.
func (run *invocation) beginFirst(ctx context.Context, c *clusters, d desired) (desired, error) {
	progress, err := c.readCheckpoint(ctx, d)
	if err != nil {
		return d, err
	}
	err = c.amend(ctx, func(d *desired) error {
		if d.Revision > 0 {
			return errUnchanged
		}
		_, err := c.start(ctx, d, progress, rand.Text(), run.selection, StartOptions{unasked: true})
		return err
	})
	// Another invocation may have begun it, and the documents that stood in the way may be its work.
	d, readErr := c.readDesired(ctx)
	if d.Revision > 0 || err == nil {
		err = readErr
	}
	return d, err
}

// assess says what the desired state asks for. It notes a goal that is reached.
func (run *invocation) assess(d desired, progress replicate.Progress) (need, error) {
	if d.State != Idle {
		if err := checkSelection(d, run.selection); err != nil && !run.options.Resident {
			return over, err
		}
	}
	switch {
	case run.options.Goal == FinalizeDone && d.State != Finalizing && d.State != Finalized && d.State != Failed && d.Error != "":
		return over, refuse(d.Error, "")
	case d.State == Running, d.State == Finalizing, d.State == Finalized && !progress.Verified():
		return now, nil
	case run.options.Resident:
		return later, nil
	case d.State == Failed:
		return over, errFailed(d)
	case d.State == Finalized:
		run.reaches(d, progress)
		return over, nil
	case run.options.Goal == NoGoal && run.options.RunFor > 0:
		return later, nil
	}
	return over, nil
}

// reaches notes and says whether the goal is reached.
func (run *invocation) reaches(d desired, progress replicate.Progress) bool {
	switch run.options.Goal {
	case CaughtUp:
		run.reached = d.State == Finalized || !run.goal.IsZero() && progress.CaughtUp(run.goal)
	case FinalizeDone:
		run.reached = d.State == Finalized
	case VerifyDone:
		run.reached = d.Plan.Verify.ID != "" && progress.Verified()
	case RepairDone:
		run.reached = d.Plan.Repair.ID != "" && progress.Repaired() && (progress.CaughtUp(bson.Timestamp{}) || d.State == Finalized)
	case NoGoal:
	}
	return run.reached
}

func (run *invocation) checkSource(ctx context.Context, c *clusters, d desired, progress replicate.Progress) (err error) {
	sealing := d.State == Finalizing && (d.Finalize.WithoutSource || progress.Checkpoint.Progress.Sealed)
	if sealing && d.SourceSharded && !d.Finalize.WithoutSource {
		return c.checkSameSource(ctx, d) // Its layout and its shards' indexes are still to be read.
	}
	if sealing || time.Since(run.admitted) < sourceCheck && run.generation == d.Plan.Generation {
		return nil
	}
	if err = c.checkExisting(ctx, d, progress); err == nil && run.options.Goal == CaughtUp && run.goal.IsZero() {
		run.goal, err = c.source.Now(ctx)
	}
	if err == nil {
		run.admitted, run.generation = time.Now(), d.Plan.Generation
	}
	return err
}
