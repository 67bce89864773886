package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"pcsm/replicate/activity"
	"pcsm/replicate/early"
	"pcsm/replicate/state"
)

// A standby reads the holder's progress, and checks that it could reach the source, this often.
const (
	goalPoll    = 100 * time.Millisecond
	sourceCheck = 3 * time.Second
)

// check is bounded, so that a hung connection is given up for another.
func (r *run) check() (demand, error) {
	left := r.limits().outage(r.membership.joined()) - time.Since(r.lastHealthy)
	ctx, cancel := context.WithTimeout(r.stop, min(r.checkTimeout, max(shortestCleanUp, left)))
	defer cancel()
	r.activity.Await(awaitingTarget)
	demanded, err := r.examine(ctx, r.clusters())
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		r.checkTimeout = min(2*r.checkTimeout, longestStall)
	}
	if err == nil && demanded != nothing {
		r.join()
	}
	return demanded, err
}

func (r *run) examine(ctx context.Context, c *clusters) (demand, error) {
	// A standby that has just checked looks only at the desired state.
	glances := time.Since(r.proven) < sourceCheck && (r.options.Goal == NoGoal || time.Since(r.polled) < goalPoll)
	if err := r.prepareShare(ctx, c); err != nil {
		return nothing, err
	}
	// A first check asks all at once. Other goals may have to do without the source.
	var awaitHealth func() (state.Health, error)
	if r.firstLook = nil; !r.checked && c.source != nil && (r.options.Goal == NoGoal || r.options.Goal == CaughtUp) {
		r.checked, ctx = true, c.askingSource(ctx)
		c.election.ReadAhead(ctx)
		awaitHealth = early.Ask(func() (state.Health, error) { return c.store.ReadHealth(ctx) })
	}
	d, progress, err := c.identifyAndRead(ctx, !glances)
	if err == nil && d.TargetMayBeBlocked() {
		err = c.target.BypassWriteBlock(ctx)
	}
	if err == nil && d.Revision == 0 && !r.options.Resident && r.in.share.Count == 0 {
		d, progress, err = r.beginFirst(ctx, c, d, progress)
	}
	// An instance that waits on an idle target writes to it, which must not be the cluster that is really the source.
	if err == nil && d.State == Idle && !r.membership.joined() && (r.options.Resident || r.options.RunFor > 0) {
		err = r.checkIdle(ctx, c, d)
	}
	if err != nil {
		return nothing, err
	}
	r.desired = d
	if d.State == Finalized && r.options.Goal == CaughtUp {
		if err := c.checkNotSwapped(ctx, d, briefLook); err != nil {
			return nothing, err
		}
	}
	if d.State == Running && r.checkOutcome(d) == nil && glances {
		return workNow, nil
	}
	if progress.Checkpoint == nil {
		if progress, err = c.store.ReadCheckpoint(ctx, d.Plan); err != nil {
			return nothing, err
		}
	}
	demanded, err := r.assess(d, progress)
	if err == nil && demanded == workNow {
		err = r.checkSource(ctx, c, d, progress)
	}
	if err == nil && awaitHealth != nil {
		if health, err := awaitHealth(); err == nil {
			r.firstLook = &firstLook{progress, health.Sizes}
		}
	}
	if err != nil || r.options.Goal == NoGoal || demanded != workNow || r.polled.IsZero() {
		r.polled = time.Now()
		return demanded, err
	}
	// The holder may have reached the goal.
	r.polled = time.Now()
	if err := r.askForGoal(ctx, c, d, progress)(); err != nil {
		return nothing, err
	}
	if progress, err = c.store.ReadProgress(ctx, d.Plan); err != nil || r.reaches(d, progress) {
		return nothing, err
	}
	return workNow, nil
}

func (r *run) prepareShare(ctx context.Context, c *clusters) error {
	if !r.in.isGivenShare() || r.sharePrepared {
		return nil
	}
	err := c.identifyTarget(ctx)
	if err == nil {
		err = r.in.prepareShare(ctx, !r.options.Resident)
	}
	r.sharePrepared = err == nil
	return err
}

// identifyAndRead asks all at once, to save a distant target's round trips.
func (c *clusters) identifyAndRead(ctx context.Context, withCheckpoint bool) (d state.Replication, progress state.Progress, err error) {
	var reading sync.WaitGroup
	reading.Go(func() {
		if withCheckpoint {
			d, progress, err = c.store.ReadBoth(ctx)
		} else {
			d, err = c.store.Read(ctx)
		}
	})
	unfit := c.identifyTarget(ctx)
	reading.Wait()
	return d, progress, cmp.Or(unfit, err)
}

func (r *run) checkIdle(ctx context.Context, c *clusters, d state.Replication) error {
	if !r.options.Resident {
		return c.checkNotSwapped(ctx, d, briefLook)
	}
	if err := c.checkPair(ctx, r.in.selection); err != nil {
		return err
	}
	up, err := c.readUpstream(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(c.checkDirection(d, up, promotedCopy), c.checkVersions(up.copiedFrom(c.target)))
}

// beginFirst begins the replication on a target that has never had state.
func (r *run) beginFirst(ctx context.Context, c *clusters, d state.Replication, progress state.Progress) (state.Replication, state.Progress, error) {
	start := r.in.startUnasked(ctx, c)
	var err error
	if !progress.Untouched {
		err = c.amend(ctx, start)
	} else if err = start(&d); err == nil {
		var first bool
		if first, err = c.store.Create(ctx, &d); first {
			c.election.Note("state", 0, string(Running))
			progress.Plan = d.Plan
			return d, progress, nil
		}
	}
	return c.unlessBegun(ctx, err)
}

// startUnasked is the edit that begins a replication, unless another invocation has.
func (in *Instance) startUnasked(ctx context.Context, c *clusters) func(*state.Replication) error {
	return func(d *state.Replication) error {
		if d.Revision > 0 {
			return state.ErrUnchanged
		}
		_, err := in.start(ctx, c, d, state.Progress{Checkpoint: &state.Checkpoint{}}, rand.Text(), in.selection, StartOptions{unasked: true})
		return err
	}
}

// unlessBegun returns the error of such a start, unless another invocation has begun: the documents that stood in the way may be its work.
func (c *clusters) unlessBegun(ctx context.Context, err error) (state.Replication, state.Progress, error) {
	d, progress, readErr := c.store.ReadBoth(ctx)
	if d.Revision > 0 || err == nil {
		err = readErr
	}
	return d, progress, err
}

// assess says what the desired state asks for. It notes a goal that is reached.
func (r *run) assess(d state.Replication, progress state.Progress) (demand, error) {
	if err := r.in.checkShare(d); err != nil {
		return nothing, err
	}
	if d.State != Idle {
		if err := r.in.checkSettings(d); err != nil && !r.options.Resident {
			return nothing, err
		}
	}
	switch err := r.checkOutcome(d); {
	case err != nil:
		return nothing, err
	case d.State == Running, d.State == Finalizing, d.State == Finalized && !progress.Verified():
		return workNow, nil
	case r.options.Resident:
		return nothingYet, nil
	case d.State == Failed:
		return nothing, errFailed(d)
	case d.State == Finalized, d.Plan.PausedBefore && r.options.Goal != NoGoal:
		r.reaches(d, progress)
		return nothing, nil
	case r.options.Goal == NoGoal && r.options.RunFor > 0:
		return nothingYet, nil
	}
	return nothing, nil
}

func (r *run) checkSource(ctx context.Context, c *clusters, d state.Replication, progress state.Progress) (err error) {
	r.activity.Await(awaitingSource)
	if progress.Begun() && !progress.Checkpoint.Lanes.Position().BetweenTransactions {
		r.activity.Await(activity.Wait{What: "the source to answer, and to find its place inside a large transaction", NeedsTime: true})
	}
	sealing := isSealing(d, progress)
	if sealing && d.SourceSharded && !d.Finalize.WithoutSource {
		return c.checkSameSource(ctx, d) // Its layout and its shards' indexes are still to be read.
	}
	if sealing || time.Since(r.proven) < sourceCheck && r.provenFor == d.Plan.Generation {
		return nil
	}
	if err = c.checkExisting(ctx, d, progress); err == nil {
		r.proven, r.provenFor = time.Now(), d.Plan.Generation
	}
	return err
}

// isSealing says that a finalize needs no more of the source's stream.
func isSealing(d state.Replication, progress state.Progress) bool {
	return d.State == Finalizing && (d.Finalize.WithoutSource || progress.Checkpoint.Milestones.Sealed)
}
