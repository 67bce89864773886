package replicate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

const (
	// The stream stands still this long at a time for a sweep: longer while nobody can be using the target.
	cloneTurn  = 10 * time.Second
	sweepTurn  = time.Second
	spreadTurn = 20 * time.Millisecond
	// A link idles for up to a second while one turn's steps end and the next one's begin.
	remoteCloneTurn = 30 * time.Second
	// Between two turns the stream catches up and cursors are opened again, which takes a quarter of this many round trips.
	roundTripsPerTurn = 25
	retryPause        = 50 * time.Millisecond
	// longestPutOff is how long a sweep may get nowhere because the source refuses its reads.
	longestPutOff = 30 * time.Second
)

// ErrReadRefused means that a sweep has given up on the source for this run.
var ErrReadRefused = errors.New("no progress for " + longestPutOff.String())

var awaitingSweep = activity.Wait{What: "a step of the clone, verify or repair; if it is too large for a run, the next is smaller"}

// sweep takes one turn at the stream's position.
func (e *Engine) sweep(ctx, stop context.Context) error {
	e.Activity.Await(awaitingSweep)
	if err := e.beginSweeps(ctx); err != nil {
		return err
	}
	idle := !e.Progress().Sweeping()
	if !idle || e.spreadIsDue() {
		if err := e.runSweeper(ctx, stop); err != nil {
			return err
		}
	}
	if err := e.recordMilestones(ctx, idle); err != nil {
		return err
	}
	if e.State.Checkpoint.Milestones.Sealed && idle {
		clock.Sleep(stop, retryPause)
		return nil
	}
	return e.tendBuilds(ctx)
}

// takeTurn ends with stop, or after a time. It has no deadline, which the rate limiter would refuse to wait past.
func takeTurn(stop context.Context, length time.Duration) (pause context.Context, end func()) {
	pause, cancel := context.WithCancel(stop)
	timer := time.AfterFunc(length, cancel)
	return pause, func() { timer.Stop(); cancel() }
}

func (e *Engine) runSweeper(ctx, stop context.Context) error {
	checkpoint, started := e.State.Checkpoint, time.Now()
	turn := min(cloneTurn, sweepTurn+roundTripsPerTurn*(e.Source.Info().RoundTrip+e.Target.Info().RoundTrip))
	switch cloning := !checkpoint.Milestones.CloneCompleted; {
	// One collection's indexes can be built beside another's clone, but begin only between turns.
	case cloning && (e.Source.Remote() || e.Target.Remote()) && len(e.schema.AwaitingIndexes()) <= 1:
		turn = remoteCloneTurn
	case cloning:
		turn = cloneTurn
	case !e.Progress().Sweeping():
		turn = spreadTurn
	}
	pause, end := takeTurn(stop, turn)
	defer end()
	e.sweeper.Final = checkpoint.Milestones.Sealed
	outcome, err := e.sweeper.Run(ctx, pause, checkpoint.Lanes.Position().Through)
	checkpoint.Unsettled, e.fresh = *e.sweeper.Unsettled.Load(), bson.Timestamp{}
	e.refilter()
	switch {
	case outcome.Worked, ctx.Err() != nil && e.DocumentsCopied.Load() > 0:
		return err
	case err != nil:
		e.Activity.AwaitSweep(awaitingSweep, started)
		return err
	case outcome.PutOff != nil:
		e.Activity.AwaitSweep(activity.Wait{What: "the source to serve a read: " + outcome.PutOff.Error()}, started)
		if e.Activity.Read().Lasted > longestPutOff {
			return fmt.Errorf("%w: %w", ErrReadRefused, outcome.PutOff)
		}
	}
	clock.Sleep(stop, retryPause)
	return nil
}

// recordMilestones notes what has just become true. caughtUp says that the stream has passed the last sweep.
func (e *Engine) recordMilestones(ctx context.Context, caughtUp bool) error {
	milestones, counts := &e.State.Checkpoint.Milestones, e.State.Tasks.Counts()
	was := *milestones
	milestones.CloneCompleted = was.CloneCompleted || counts.Writing() == 0
	milestones.SyncCompleted = was.SyncCompleted || caughtUp && was.CloneCompleted && len(e.schema.AwaitingIndexes()) == 0
	var commit state.Commit
	var err error
	if was.Repair.UnderWay() && !was.Sealed && counts.Writing() == 0 {
		milestones.Repair.CompletedAt, err = e.State.Now(ctx)
		if e.plan.Repair.Whole() {
			commit.ClearDifferencesBefore = e.plan.Repair.At
		}
	}
	if was.Verify.UnderWay() && counts[state.Verify] == 0 && err == nil {
		milestones.Verify.CompletedAt, err = e.State.Now(ctx)
		if was.Verify.Request == e.plan.Verify.ID && e.plan.Verify.Whole() {
			commit.ClearDifferencesBefore, milestones.VerifiedAt = e.plan.Verify.At, milestones.Verify.CompletedAt
		}
	}
	if err != nil || *milestones == was {
		return err
	}
	if milestones.CloneCompleted && !was.CloneCompleted {
		e.Log.Info("all documents are cloned")
	}
	return e.commit(ctx, commit)
}

// commit is a change of the checkpoint's Control that counts as progress.
func (e *Engine) commit(ctx context.Context, c state.Commit) error {
	err := e.State.CommitControl(ctx, c)
	if err == nil {
		e.Activity.Worked()
	}
	return err
}

// spreadIsDue says that a periodic verify has fallen behind an even pace, which leaves a tenth of the period over.
func (e *Engine) spreadIsDue() bool {
	progress := e.Progress()
	if !e.Spare || e.behind > caughtUpSeconds || !progress.Spreading() || !e.plan.Comparable() {
		return false
	}
	if e.spreadBytes == 0 {
		for _, collection := range e.schema.All() {
			e.spreadBytes += collection.Size + 1
		}
	}
	share := progress.Now().Sub(e.plan.Verify.At).Seconds() / (0.9 * e.plan.Verify.Spread.Seconds())
	return share >= 1 || progress.VerifyAwaited() || progress.Tasks[state.Verify] == 0 || float64(e.sweeper.Compared.Load()) < share*float64(e.spreadBytes)
}
