package reconcile

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"pcsm/replicate"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// StartOptions shape a new replication.
type StartOptions struct {
	// Include and Exclude stand in for the Config's, unless they are nil.
	Include, Exclude []string
	// DropExisting lets it replace selected target collections that hold documents.
	DropExisting bool
	// Force allows a selection that matches nothing yet.
	Force              bool
	PauseOnInitialSync bool
}

// Start asks for a new replication, on a target that is idle or finalized.
func (in *Instance) Start(ctx context.Context, options StartOptions) error {
	if options.Include == nil {
		options.Include = in.config.Include
	}
	if options.Exclude == nil {
		options.Exclude = in.config.Exclude
	}
	selected, err := selection.Parse(options.Include, options.Exclude)
	if err != nil {
		return misuse(err.Error())
	}
	// A script's unset variable must not widen the selection to everything.
	if len(options.Include) > 0 && len(selected.Include) == 0 {
		return misuse("the namespaces to include name nothing; leave them out to replicate everything")
	}
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, _ replicate.Progress) error {
		if d.State != Idle && d.State != Finalized {
			return refusal{fmt.Sprintf("the target already has a replication, which is %s", d.State), "finalize it, or run `pcsm reset`"}
		}
		return c.start(ctx, d, selected, options)
	})
}

func (c *clusters) start(ctx context.Context, d *desired, selected selection.Selection, options StartOptions) error {
	if err := c.checkNew(ctx, selected, options); err != nil {
		return err
	}
	sourceShards, targetShards, err := sharding.BothShards(ctx, c.source, c.target)
	if err != nil {
		return err
	}
	source, wishes := c.source.Info(), c.wishes.NotingNamesakes(sourceShards, targetShards)
	*d = desired{
		State: Running, SourceID: source.ID, SourceName: source.Name, SourceSharded: source.Sharded,
		PauseOnInitialSync: options.PauseOnInitialSync,
		Plan:               replicate.Plan{Generation: rand.Text(), Selection: selected, Wishes: wishes, DropExisting: options.DropExisting},
	}
	return nil
}

// change runs a command that edits the desired state.
func (in *Instance) change(ctx context.Context, edit func(context.Context, *clusters, *desired, replicate.Progress) error) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		return c.amend(ctx, func(d *desired) error {
			progress, err := c.readCheckpoint(ctx, *d)
			if err != nil {
				return err
			}
			return edit(ctx, c, d, progress)
		})
	})
}

// CheckSelection refuses a Config whose namespaces are not those of the target's replication.
func (in *Instance) CheckSelection(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.readDesired(ctx)
		if err != nil || d.State == Idle {
			return err
		}
		return checkSelection(d, in.selection)
	})
}

// cannot is the refusal of an operation in a state that does not allow it.
func cannot(operation string, d *desired) error {
	if d.State == Failed {
		return errFailed(*d)
	}
	fix := map[State]string{Idle: "run `pcsm start` first", Paused: "run `pcsm resume` first"}[d.State]
	return refusal{fmt.Sprintf("cannot %s: the replication is %s", operation, d.State), fix}
}

// Pause asks that nothing be replicated until Resume.
func (in *Instance) Pause(ctx context.Context) error {
	return in.change(ctx, func(_ context.Context, _ *clusters, d *desired, _ replicate.Progress) error {
		switch d.State {
		case Paused:
			return errUnchanged
		case Running:
			d.State, d.Error = Paused, ""
			return nil
		default:
			return cannot("pause", d)
		}
	})
}

// Resume undoes Pause and, with fromFailure, leaves the failed state.
func (in *Instance) Resume(ctx context.Context, fromFailure bool) error {
	return in.change(ctx, func(_ context.Context, _ *clusters, d *desired, _ replicate.Progress) error {
		switch {
		case d.State == Running:
			return errUnchanged
		case d.State == Paused, d.State == Failed && fromFailure:
			d.State, d.Error = Running, ""
			if d.Finalize != nil {
				d.State = Finalizing
			}
			return nil
		default:
			return cannot("resume", d)
		}
	})
}

// AwaitObserved returns when no holder is working by an earlier desired state.
func (in *Instance) AwaitObserved(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		for ; ; cluster.Sleep(ctx, standbyPoll) {
			d, err := c.readDesired(ctx)
			if err != nil || d.Observed == d.Revision {
				return err
			}
			if state, err := c.election.Read(ctx); err != nil || !state.Live {
				return err
			}
		}
	})
}

// FinalizeOptions relax what Finalize demands.
type FinalizeOptions struct {
	// Force goes ahead although the source is being written.
	Force bool
	// WithoutSource promotes the target as it is.
	WithoutSource bool
}

// quietTime is how long the source must go unwritten before it counts as quiet.
const quietTime = time.Second

// Finalize asks for the replication to end. On a finalized target, it tries again any index that could not be restored.
func (in *Instance) Finalize(ctx context.Context, options FinalizeOptions) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, progress replicate.Progress) error {
		request := finalizing{ID: rand.Text(), Force: options.Force, WithoutSource: options.WithoutSource}
		milestones := progress.Checkpoint.Progress
		switch {
		case d.State == Idle, d.State == Failed && !options.WithoutSource:
			return cannot("finalize", d)
		case d.State == Finalizing && milestones.Sealed && options.WithoutSource:
			// The stream has ended, but restoring a sharded collection's layout would still read the source.
			d.Finalize.WithoutSource = true
			return nil
		case d.State == Finalizing && (milestones.Sealed || !options.Force && !options.WithoutSource):
			return errUnchanged
		case d.State == Finalized:
			status, err := c.status(ctx)
			if err == nil && len(status.Finalization.UnsuccessfulIndexes) == 0 {
				err = errUnchanged
			}
			if err != nil {
				return err
			}
		case !milestones.CloneCompleted:
			return refusal{"cannot finalize: the clone is not complete", "run `pcsm once --until-caught-up` first"}
		case !options.WithoutSource:
			if err := c.checkQuiet(ctx, *d, progress, &request); err != nil {
				return err
			}
		}
		if options.WithoutSource && !progress.Repaired() {
			d.Plan.Repair = replicate.Request{}
		}
		var err error
		request.StartedAt, err = c.targetTime(ctx)
		d.State, d.Error, d.Finalize = Finalizing, "", &request
		return err
	})
}

func (c *clusters) checkQuiet(ctx context.Context, d desired, progress replicate.Progress, request *finalizing) (err error) {
	if err = c.checkExisting(ctx, d, progress); err == nil {
		request.Goal, err = c.source.Now(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w (if the source is gone, use --without-source)", err)
	}
	if request.Force {
		return nil
	}
	cluster.Sleep(ctx, quietTime)
	return c.checkUnwritten(ctx, d, *request)
}

func (c *clusters) checkUnwritten(ctx context.Context, d desired, request finalizing) error {
	written, err := replicate.FirstWrite(ctx, c.source, d.Plan.Selection, request.Goal)
	if written != "" {
		return refusal{"cannot finalize: " + written + " is still being written on the source", "stop the writers, or use --force"}
	}
	return err
}

// Verify asks for a comparison of both sides, unless one is under way.
func (in *Instance) Verify(ctx context.Context) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, progress replicate.Progress) (err error) {
		if d.State != Running && d.State != Finalized {
			return cannot("verify", d)
		}
		if err := c.checkExisting(ctx, *d, progress); err != nil {
			return err
		}
		if !progress.Verified() {
			return errUnchanged
		}
		d.Plan.Verify = replicate.Request{ID: rand.Text()}
		d.Plan.Verify.At, err = c.targetTime(ctx)
		return err
	})
}

// Repair asks for all differences to be removed, unless that is under way. It also leaves the failed state.
// With dropExisting, it drops selected target collections that pcsm did not create.
func (in *Instance) Repair(ctx context.Context, dropExisting bool) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, progress replicate.Progress) (err error) {
		if progress.Checkpoint.Progress.Sealed {
			return refusal{cause: "cannot repair: the replication is finalized, and the target may have been written since"}
		}
		if d.State != Running && d.State != Failed {
			return cannot("repair", d)
		}
		if err := c.checkExisting(ctx, *d, progress); err != nil {
			return err
		}
		if d.State == Running && !progress.Repaired() && (d.Plan.Repair.DropExisting || !dropExisting) {
			return errUnchanged
		}
		// What made the stream fail may do so again, so a repair after a failure does not depend on it.
		restart := d.State == Failed || !progress.Repaired() && d.Plan.Repair.Restart
		d.Plan.Repair = replicate.Request{ID: rand.Text(), Restart: restart, DropExisting: dropExisting}
		d.State, d.Error, d.Finalize = Running, "", nil
		d.Plan.Repair.At, err = c.targetTime(ctx)
		return err
	})
}
