package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

const reportEvery = 5 * time.Second

// pass is a term's work under one desired state, from one load of the checkpoint.
type pass struct {
	*term
	desired desired
	engine  *replicate.Engine
	// ctx ends when what is in flight must be abandoned, and pause when no more should start.
	ctx, pause context.Context
	supervisor *supervisor
	// upstreamEnded is a time by which a source that was a copy had been finalized.
	upstreamEnded bson.Timestamp
}

// pass says what is needed next: now means another pass.
func (t *term) pass() (need, error) {
	ctx, abort := context.WithCancelCause(t.abort)
	defer abort(nil)
	pause, stop := context.WithCancel(t.ending)
	context.AfterFunc(ctx, stop)
	p := &pass{term: t, ctx: ctx, pause: pause, supervisor: t.supervise(ctx, stop, abort)}

	outcome, err := p.run()
	if t.stepPatience = p.supervisor.patience(); errors.Is(context.Cause(ctx), errStalled) {
		err = fmt.Errorf("%w for %s: %w", errStalled, t.stepPatience, cmp.Or(err, context.Canceled))
		t.stepPatience *= 2
	}
	return outcome, err
}

func (p *pass) run() (need, error) {
	if err := p.held.Fence(p.ctx); err != nil {
		return now, err
	}
	var err error
	if p.desired, err = p.readDesired(p.ctx); err != nil {
		return now, err
	}
	p.supervisor.loaded.Store(p.desired.Revision)
	progress, err := p.readCheckpoint(p.ctx, p.desired)
	if err == nil && p.desired.Observed != p.desired.Revision {
		_, err = p.desires().UpdateByID(p.ctx, desiredID, bson.M{"$max": bson.M{"observed": p.desired.Revision}})
	}
	if err != nil {
		return now, err
	}
	wanted, err := p.assess(p.desired, progress)
	if wanted == later && p.options.Resident {
		p.supervisor.allow(forever)
		<-p.pause.Done()
		return now, nil
	}
	if err != nil || wanted != now {
		return wanted, err
	}
	if err := p.checkSource(p.ctx, p.clusters, p.desired, progress); err != nil {
		return now, err
	}
	p.engine, err = replicate.Open(p.ctx, replicate.Job{
		Source: p.source, Target: p.target, Held: p.held, Pace: p.pace, Log: p.log,
		EventsApplied: &p.applied, DocumentsCopied: &p.copied, Late: p.late, Prove: p.proveSource, Proven: p.admitted,
	}, p.desired.Plan)
	if err != nil {
		return now, err
	}
	if p.desired.State == Finalizing {
		return now, p.finalize()
	}
	return p.replicate()
}

// proveSource goes by the stored checkpoint, which is the holder's own between two batches.
func (p *pass) proveSource(ctx context.Context) error {
	progress, err := p.readCheckpoint(ctx, p.desired)
	if err != nil {
		return err
	}
	return p.checkExisting(ctx, p.desired, progress)
}

func (p *pass) replicate() (need, error) {
	if err := p.watchUpstream(); err != nil {
		return now, err
	}
	p.engine.WaitingFor(p.goal)
	var pausing, finished bool
	err := p.stepUntil(func(progress replicate.Progress) bool {
		pausing = p.desired.PauseOnInitialSync && progress.Checkpoint.Progress.SyncCompleted
		finished = p.desired.State == Finalized && progress.Verified()
		return p.reaches(p.desired, progress) || pausing || finished
	})
	if err == nil && pausing {
		err = p.amendFenced(p.ctx, func(d *desired) error {
			if d.PauseOnInitialSync = false; d.State == Running {
				d.State = Paused
			}
			return nil
		})
	}
	if p.reached {
		return over, err
	}
	return now, err
}

// stepUntil works until enough says so or the pass must end, and leaves the target level if it can.
func (p *pass) stepUntil(enough func(replicate.Progress) bool) error {
	for reported := time.Now(); !enough(p.engine.Progress()) && p.pause.Err() == nil; {
		err := p.engine.Step(p.ctx, p.pause)
		if err == nil && time.Since(reported) > reportEvery {
			reported, err = time.Now(), p.report()
		}
		if errors.Is(err, replicate.ErrLate) {
			return errors.Join(err, p.engine.Report(p.ctx))
		} else if err != nil {
			return err
		}
	}
	levelling, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer time.AfterFunc(drainTime/2, cancel).Stop()
	if err := p.engine.Drain(p.ctx, levelling); err != nil {
		return err
	}
	if p.supervisor.idle() > p.stallPatience() {
		return errStalled
	}
	// A pass that was too short to come to what failed the last ones is no success.
	if p.ending.Err() != nil && !p.reached && p.setbacks.inARow > 1 && !p.recovered() {
		return p.setbacks.last
	}
	return p.report()
}

// amendFenced changes the desired state as the holder.
func (t *term) amendFenced(ctx context.Context, edit func(*desired) error) error {
	var before, after desired
	err := t.held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
		return t.amend(ctx, func(d *desired) error {
			before = *d
			err := edit(d)
			after = *d
			return err
		})
	})
	if cluster.HasCode(err, cluster.DuplicateKey) {
		return cluster.Unavailable("the desired state changed meanwhile")
	}
	if err == nil && before.State != after.State {
		t.election.Record(ctx, "state", t.held.Term, string(after.State))
	}
	return err
}
