package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
)

const reportEvery = 5 * time.Second

// pass is a term's work under one desired state, from one load of the checkpoint.
type pass struct {
	run      *run
	term     *term
	clusters *clusters
	desired  state.Replication
	engine   *replicate.Engine
	// ctx ends when what is in flight must be abandoned, and pause when no more should start.
	ctx, pause context.Context
	supervisor *supervisor
	// upstreamEnded is a time by which a source that was a copy had been finalized.
	upstreamEnded bson.Timestamp
	// blocking is the session in which this pass blocks the source, if it does.
	blocking *mongo.Session
}

// runPass says what is demanded next: workNow means another pass.
func (r *run) runPass() (demand, error) {
	t := r.term
	ctx, abort := context.WithCancelCause(t.abort)
	defer abort(nil)
	pause, pauseNow := context.WithCancel(t.ending)
	context.AfterFunc(ctx, pauseNow)
	p := &pass{run: r, term: t, clusters: t.clusters, ctx: ctx, pause: pause, supervisor: r.supervise(ctx, pauseNow, abort)}

	next, err := p.work()
	if r.silenceTimeout = p.supervisor.timeout(); errors.Is(context.Cause(ctx), errSilent) {
		err = fmt.Errorf("%w for %s: %w", errSilent, r.silenceTimeout, cmp.Or(err, context.Canceled))
		r.silenceTimeout *= 2
	}
	return next, err
}

func (p *pass) work() (demand, error) {
	r := p.run
	progress, headStart, err := p.takeOver()
	if err != nil {
		return workNow, err
	}
	if awaitsProtection(p.desired) {
		return workNow, p.clusters.protect(p.ctx)
	}
	demanded, err := r.assess(p.desired, progress)
	if demanded == nothingYet && r.options.Resident {
		p.supervisor.resting.Store(true)
		<-p.pause.Done()
		r.noteHealthy()
		return workNow, nil
	}
	if err != nil || demanded != workNow {
		return demanded, err
	}
	if err := r.checkSource(p.ctx, p.clusters, p.desired, progress); err != nil {
		return workNow, err
	}
	awaitGoal := r.askForGoal(p.ctx, p.clusters, p.desired, progress)
	r.activity.Await(awaitingTarget)
	if r.wantsToAsk(p.desired) {
		return workNow, p.askToCutOver()
	}
	r.pace.SetLatency(r.limits().roundTrip, p.term.held.Latency())
	go r.publishHealth(p.ctx, p.term.held, p.desired.Plan.Generation)
	p.supervisor.inLongCommand.Store(progress.AmendmentAwaited()) // What goes out gets its unique indexes back.
	if headStart != nil {
		p.engine, err = headStart.Open(p.ctx)
	} else {
		p.engine, err = replicate.Open(p.ctx, p.job(), progress)
	}
	if p.supervisor.inLongCommand.Store(false); err == nil {
		err = awaitGoal()
	}
	if err != nil {
		return workNow, err
	}
	if p.desired.State == Finalizing {
		return workNow, p.finalize()
	}
	return p.replicate()
}

func (p *pass) job() replicate.Job {
	r := p.run
	return replicate.Job{
		Source: p.clusters.source, Target: p.clusters.target, State: p.term.writer, Pace: r.pace, Activity: r.activity, Log: r.log,
		EventsApplied: &r.applied, DocumentsCopied: &r.copied, Late: r.late, LongestRead: r.limits().half(longestStall / 4),
		Running: p.desired.State == Running, Spare: p.spare(),
		Record: func(ctx context.Context, id, detail string) {
			p.clusters.election.RecordApplied(ctx, id, p.term.held.Term, detail)
		},
		Prove: p.proveSource, Proven: r.proven, WithoutSource: p.desired.State == Finalizing && p.desired.Finalize.WithoutSource,
	}
}

// spare says that nobody is waiting for this run.
func (p *pass) spare() bool { return p.desired.State == Running && p.run.options.Goal == NoGoal }

func (p *pass) proveSource(ctx context.Context, progress state.Progress) error {
	return p.clusters.checkExisting(ctx, p.desired, progress)
}

func (p *pass) replicate() (demand, error) {
	if refusal := checkMayCompare("verify", p.desired, false); refusal != nil && !p.engine.Progress().Verified() {
		return workNow, p.term.amend(p.ctx, func(d *state.Replication) error { d.GiveUpVerify(refusal); return nil })
	}
	if err := p.watchUpstream(); err != nil {
		return workNow, err
	}
	p.engine.WaitingFor(p.run.delayedGoal(p.desired.Plan))
	var pausing, finished, verifyDue bool
	err := p.stepUntil(func(progress state.Progress) bool {
		pausing = p.desired.PauseOnInitialSync && progress.Checkpoint.Milestones.SyncCompleted
		finished = p.desired.State == Finalized && progress.Verified()
		verifyDue = p.spare() && progress.VerifyDue()
		return p.run.reaches(p.desired, progress) || pausing || finished || verifyDue || p.engine.AtStop()
	})
	if err == nil && p.engine.AtStop() {
		return workNow, p.pauseBefore()
	}
	if err == nil && verifyDue {
		err = p.askForPeriodicVerify()
	}
	if err == nil && pausing {
		err = p.term.amend(p.ctx, func(d *state.Replication) error {
			if d.PauseOnInitialSync = false; d.State == Running {
				d.State = Paused
			}
			return nil
		})
	}
	if p.run.reached {
		return nothing, err
	}
	return workNow, err
}

// stepUntil works until enough says so or the pass must end, and leaves the target consistent if it can.
func (p *pass) stepUntil(enough func(state.Progress) bool) error {
	if err := p.engine.FollowUsers(p.ctx); err != nil {
		return err
	}
	for reported := time.Now(); !enough(p.engine.Progress()) && p.pause.Err() == nil; {
		err := p.engine.Step(p.ctx, p.pause)
		// A pass that is ending reports below.
		if err == nil && p.pause.Err() == nil && (time.Since(reported) > reportEvery || p.moving() && p.run.health.hasPublished()) {
			reported, err = time.Now(), p.report()
		}
		if err == nil {
			err = p.engine.FollowUsers(p.ctx)
		}
		if errors.Is(err, replicate.ErrLate) {
			return cmp.Or(p.report(), err)
		} else if err != nil {
			return err
		}
	}
	draining, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer time.AfterFunc(pace.DrainTime/2, cancel).Stop()
	if err := p.engine.Drain(p.ctx, draining); err != nil {
		return err
	}
	// The release would spend a round trip of its own on these.
	var saving sync.WaitGroup
	saving.Go(func() { p.run.saveSizes(p.ctx) })
	defer saving.Wait()
	return p.report()
}

// moving says that the run gets on with its work, or has none.
func (p *pass) moving() bool { return p.run.activity.Read().Lasted < p.run.limits().stallThreshold() }

// report records a success only if the run is moving.
func (p *pass) report() error {
	endsAmongFailures := p.term.failures.inARow > 1 && p.pause.Err() != nil && !p.run.reached
	fine := p.moving() && p.engine.HasCommitted() && !endsAmongFailures
	err := p.engine.Report(p.ctx, fine)
	if err == nil && fine {
		err = p.run.clearWaiting(p.ctx)
	}
	if err != nil {
		return err
	}
	return p.followUpstream()
}
