package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

// FinalizeOptions relax what Finalize demands.
type FinalizeOptions struct {
	// Force goes ahead although the source is being written, or the target is known to be unlike it.
	Force bool
	// WithoutSource promotes the target as it is.
	WithoutSource bool
}

const (
	// quietTime is how long the source must go unwritten before it counts as quiet.
	quietTime = time.Second
	// foresight bounds the first comparison of the catalogs. The holder makes a whole one once it has caught up.
	foresight = 2 * time.Second

	orForce        = "--force finalizes the target as it is"
	cannotFinalize = "cannot finalize: "
)

// Finalize asks for the replication to end. On a finalized target, it tries again any index that could not be restored.
func (in *Instance) Finalize(ctx context.Context, options FinalizeOptions) error {
	if !options.WithoutSource {
		if err := in.checkPendingDrops(ctx, options.Force); err != nil {
			return err
		}
	}
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		request := state.FinalizeRequest{ID: rand.Text(), Force: options.Force, WithoutSource: options.WithoutSource, Drift: d.Failure.Drift}
		milestones := progress.Checkpoint.Milestones
		var err error
		switch {
		case d.State == Idle, d.State == Failed && !options.WithoutSource:
			return cannot("finalize", d)
		case d.State == Finalizing && milestones.Sealed && options.WithoutSource:
			// The stream has ended, but restoring a sharded collection's layout would still read the source.
			d.Finalize.WithoutSource = true
			return nil
		case d.State == Finalizing && (milestones.Sealed || !options.Force && !options.WithoutSource):
			return state.ErrUnchanged
		case d.State == Finalizing && d.Closing() && (!options.WithoutSource || c.leaseIsLive(ctx)):
			return refuse(cannotFinalize+"a cutover is in its outage, or was cut short there", "wait for its lease to end; `pcsm once` undoes one that was cut short")
		case d.State == Finalized:
			if err := c.checkNotSwapped(ctx, *d, briefLook); err != nil {
				return err
			}
			var status Status
			if status, err = c.status(ctx); err == nil && len(status.Finalization.UnsuccessfulIndexes) == 0 {
				err = state.ErrUnchanged
			} else if err == nil && !options.WithoutSource && d.SourceSharded {
				err = c.checkSameSource(ctx, *d)
			}
		case !milestones.CloneCompleted:
			return refuse(cannotFinalize+"the clone is not complete", "run `pcsm once --until-caught-up` first")
		case options.WithoutSource:
			err = c.checkPromotion(ctx, *d, options.Force)
		default:
			if err = c.checkFinalize(ctx, *d, progress, &request); err == nil && c.store.Share == 0 {
				in.warnOfUsers(ctx, c, d.Plan, progress)
			}
		}
		if err != nil {
			return err
		}
		if c.store.Share > 0 && !options.WithoutSource && d.State != Finalized {
			return state.ErrUnchanged // The first share passes its own request on.
		}
		if options.WithoutSource && !progress.Repaired() {
			d.Plan.Repair = state.Request{}
		}
		if d.State == Finalized {
			request.Cutover, request.Accepted = d.Cutover(), options.Force || d.Finalize.Accepted
		}
		request.StartedAt, err = c.store.Now(ctx)
		withdrawPeriodicVerify(d, progress)
		d.AskToFinalize(request)
		return err
	})
}

// checkFinalize sets the request's goal, and refuses what the holder would call the finalize off for.
func (c *clusters) checkFinalize(ctx context.Context, d state.Replication, progress state.Progress, request *state.FinalizeRequest) error {
	err := c.checkExisting(ctx, d, progress)
	// This precedes the goal, which must lie after the source's own finalize.
	if err == nil && !request.Force {
		err = c.checkSourceFinalized(ctx, d)
	}
	if err == nil {
		request.Goal, err = c.source.Now(ctx)
	}
	if transient(err) {
		return fmt.Errorf("%w (if the source is gone for good, --without-source promotes the target without its last writes)", err)
	}
	if err != nil || request.Force {
		return err
	}
	quiet := time.After(quietTime)
	var objection error
	// A repair that is under way may remove the differences.
	if progress.Repaired() {
		foreseeing, cancel := context.WithTimeout(ctx, foresight)
		defer cancel()
		found, _ := replicate.ForeseeObjections(foreseeing, c.source, c.store, d.Plan)
		objection = cmp.Or(checkNoDifference(progress), checkNoObjection(found))
	}
	<-quiet
	// Writers can make the catalogs differ for a moment.
	return cmp.Or(c.checkUnwritten(ctx, d, request.Goal), objection)
}

func (c *clusters) checkUnwritten(ctx context.Context, d state.Replication, since bson.Timestamp) error {
	written, err := c.watch(d.Plan.Selection.Whole()).FirstWrite(ctx, since)
	if written != "" {
		return refuse(
			cannotFinalize+written+" is still being written on the source",
			"stop the writers; with --force, what they write from now on never reaches the target",
		)
	}
	if err != nil && !transient(err) {
		return fmt.Errorf("%w: %w", refuse("cannot finalize", ""), err)
	}
	return err
}

var errSourceIsCopy = refuse(
	cannotFinalize+"the source is itself an unfinalized copy, so it has no unique or TTL behaviour to pass on",
	"finalize the replication into the source first; with --force, the target stays without",
)

func (c *clusters) checkSourceFinalized(ctx context.Context, d state.Replication) error {
	up, err := c.readUpstream(ctx)
	if err != nil || !up.anyUnderWay() {
		return err
	}
	listing, err := catalog.List(ctx, c.source, d.Plan.Selection)
	if up.suspends(listing) {
		return errSourceIsCopy
	}
	return err
}

func checkNoDifference(progress state.Progress) error {
	if progress.Differs() {
		return refuse(
			cannotFinalize+"differences have been found, and no verify or repair has shown since that they are gone",
			"`pcsm verify` lists any that are left, and `pcsm repair` removes them; "+orForce,
		)
	}
	return nil
}

func checkNoObjection(found replicate.Objections) error {
	switch {
	case len(found.Differences) > 0:
		return refuse(
			cannotFinalize+"the target's catalog differs from the source's: "+some(found.Differences),
			"run `pcsm repair`, with --drop-existing for a collection that only the target has; "+orForce,
		)
	case len(found.Building) > 0:
		return refuse(
			cannotFinalize+"the source is still building an index on "+some(found.Building),
			"wait until it is built; with --force, the target stays without it",
		)
	}
	return nil
}

// leaseIsLive is true if that cannot be read.
func (c *clusters) leaseIsLive(ctx context.Context) bool {
	holder, err := c.election.Read(ctx)
	return err != nil || holder.Live
}
