package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/activity"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
	"pcsm/replicate/users"
)

// A cutover leaves exactly one cluster open by these rules:
//
//  1. The holder records that it is closing before it blocks the source.
//  2. The commit that seals the stream decides. Only the pass that set the block may send it.
//  3. Until it sends that commit, that pass reopens the source by itself, even if the target does not answer.
//  4. Any later pass has fenced, and so knows the decision. It opens the target, or undoes the cutover.

const (
	// blockWatch is how long the blocked source must go unwritten. A user who may bypass the block would show in it.
	blockWatch = 100 * time.Millisecond
	// recentSeconds of the oplog are searched for such a user beforehand.
	recentSeconds = 60
)

var (
	errCutShort  = errors.New("the run that was carrying it out has ended")
	errOutageEnd = errors.New("the target did not open within --max-outage")
)

// cutOver says whether it has sealed the stream.
func (p *pass) cutOver(request state.FinalizeRequest) (bool, error) {
	if cutover, own := request.Cutover, p.run.cutover; cutover.Closing || cutover.Attended && request.ID != own.request {
		return false, p.undo(cmp.Or(own.failure, errCutShort))
	}
	ready, blocks, err := p.prepareOutage(request)
	switch {
	case errors.Is(err, ErrNeedsPerson):
		return false, p.undo(withoutForce(err))
	case err == nil && !ready && request.Cutover.Attended && p.run.stop.Err() != nil:
		return false, p.undo(errCutShort)
	case err != nil || !ready:
		return false, err
	}
	if err := p.recordClosing(blocks); err != nil {
		return false, err
	}
	if failure := p.closeSource(blocks); failure != nil {
		p.run.cutover.failure = failure
		return false, p.undo(failure)
	}
	if err := p.engine.Seal(p.ctx, false); err != nil {
		p.run.log.Warn("the source stays closed until the target shows whether the cutover has committed")
		return false, err
	}
	return true, nil
}

// prepareOutage does all that is slow and can come first. It says whether the source is to be blocked.
func (p *pass) prepareOutage(request state.FinalizeRequest) (ready, blocks bool, err error) {
	if outcome, givenUp := p.desired.Outcomes[state.ToVerify]; givenUp {
		return false, false, cluster.Quoting(outcome.Failure.Quoted(), refuse("its verify was given up: "+outcome.Failure.Error, ""))
	}
	if err := p.adoptMoved(); err != nil {
		return false, false, err
	}
	p.engine.WaitingFor(request.Goal)
	verified := func(progress state.Progress) bool { return progress.Verified() && progress.CaughtUp(request.Goal) }
	if ready, err := p.stepWithOthers(request, state.Prepared, verified); err != nil || !ready {
		return false, false, err
	}
	if vouched, err := p.vouch(request, false); err != nil || !vouched {
		return false, false, err
	}
	unselected, err := p.clusters.unselected(p.ctx, p.desired.Plan.Selection)
	if err == nil && len(unselected) == 0 {
		err = cmp.Or(p.clusters.checkMayBlockSource(p.ctx), p.checkNoPrivilegedWriter(request.Goal))
	}
	if err == nil {
		err = p.clusters.checkTargetCanOpen(p.ctx, p.desired)
	}
	if err == nil {
		err = p.engine.CopyUsers(p.ctx)
	}
	if err == nil {
		ready, err = p.shortenLag()
	}
	if ready && p.run.late() {
		return false, false, p.stepUntil(func(state.Progress) bool { return false }) // A later run has more time for the outage.
	}
	return ready, len(unselected) == 0, err
}

func (p *pass) checkNoPrivilegedWriter(asked bson.Timestamp) error {
	recent := bson.Timestamp{T: p.engine.Progress().Checkpoint.Lanes.Position().Through.T - recentSeconds}
	name, err := users.PrivilegedWriter(p.ctx, p.clusters.source, recent)
	if name != "" && asked.After(recent) {
		// It may have been a person who prepared the cutover.
		p.run.log.Warn("a user whom a write block does not stop has written to the source in the last minute; if it writes again, the cutover is called off", "user", name)
		name, err = users.PrivilegedWriter(p.ctx, p.clusters.source, asked)
	}
	if name != "" {
		return cluster.Quoting(name, refuse("the source is being written by a user whom a write block does not stop: "+name,
			"stop that writer, or give it a user without the roles root and restore"))
	}
	return err
}

// shortenLag catches up again and again, until that is quick and gets no quicker.
func (p *pass) shortenLag() (bool, error) {
	for previous := longestStall; p.pause.Err() == nil; {
		started := time.Now()
		if _, err := p.reachPresent(p.ctx, p.pause); err != nil {
			return false, err
		}
		took := time.Since(started)
		if took > previous/2 && took < p.run.limits().longStallThreshold() {
			return p.pause.Err() == nil, nil
		}
		previous = took
	}
	return false, p.stepUntil(func(state.Progress) bool { return true })
}

// reachPresent applies all that the source has acknowledged, unless stop ends first. It returns the source's time.
func (p *pass) reachPresent(ctx, stop context.Context) (bson.Timestamp, error) {
	now, err := p.clusters.source.Now(ctx)
	for p.engine.WaitingFor(now); err == nil && stop.Err() == nil && !p.engine.Progress().CaughtUp(now); {
		err = p.engine.Step(ctx, stop)
	}
	return now, err
}

// recordClosing leaves a block that the source has already to whoever set it.
func (p *pass) recordClosing(blocks bool) error {
	blocked, err := p.clusters.source.BlocksWrites(p.ctx)
	if err != nil {
		return err
	}
	if !blocks || blocked == cluster.Yes {
		return p.noteInRequest(func(d *state.Replication) { d.Cutover().Closing = true })
	}
	block, err := p.clusters.newBlock(p.ctx, p.clusters.source)
	if err != nil {
		return err
	}
	// It is never ended: the driver would lend it to other work, which an undo would then kill.
	if p.blocking, err = p.clusters.source.Client.StartSession(); err != nil {
		return err
	}
	return p.noteInRequest(func(d *state.Replication) {
		d.Cutover().Closing, d.Cutover().Session, d.SourceBlock = true, p.blocking.ID(), block
	})
}

// closeSource returns nil if the target has all of the source's writes and may be sealed. Otherwise it has tried to reopen the source.
func (p *pass) closeSource(blocks bool) error {
	outage, giveUp := context.WithCancelCause(p.ctx)
	defer giveUp(nil)
	defer context.AfterFunc(p.pause, func() { giveUp(errCutShort) })()
	defer time.AfterFunc(p.desired.Cutover().MaxOutage, func() { giveUp(errOutageEnd) }).Stop()
	// This does not wait for the work below, which may hang on the target.
	reopened := make(chan struct{})
	keepClosed := context.AfterFunc(outage, func() {
		defer close(reopened)
		if err := p.reopenSource(); err != nil {
			p.run.log.Error("the source may still be blocked", "error", err)
		}
	})
	p.run.cutover.closedAt = time.Now()
	err := p.term.held.Check(outage)
	if err == nil && p.blocking != nil {
		p.run.log.Info("blocking writes on the source")
		if err = p.clusters.source.BlockWrites(mongo.NewSessionContext(outage, p.blocking)); err != nil && !transient(err) {
			err = fmt.Errorf("the source refuses to block writes (%s): %w", withoutBlock, err)
		}
	}
	if err == nil {
		err = p.closeWithOthers(outage, blocks)
	}
	if err == nil && keepClosed() {
		return nil
	}
	giveUp(err)
	<-reopened
	return context.Cause(outage)
}

// applyLastWrites watches for longer after a write that was under way as the block came, and then takes it for one that passes the block.
func (p *pass) applyLastWrites(ctx context.Context, blocked bool) error {
	watches := []time.Duration{blockWatch, quietTime}
	if !blocked {
		watches = watches[1:]
	}
	watching, written := time.Now(), ""
	now, err := p.reachPresent(ctx, ctx)
	for _, watch := range watches {
		since := now
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = p.engine.RefuseDuplicates(ctx, true)
		}
		for again := true; err == nil && again; {
			again = time.Since(watching) < watch
			now, err = p.reachPresent(ctx, ctx)
			err = cmp.Or(err, ctx.Err())
		}
		if err != nil || !p.engine.Progress().Checkpoint.Evidence.LastEvent.At.After(since) {
			return err
		}
		if written, err = p.clusters.watch(p.desired.Plan.Selection).FirstWrite(ctx, since); written == "" {
			return err
		}
		watching = time.Now()
	}
	if !blocked {
		return errors.New(written + " is still being written on the source, which is not blocked as the selection is partial; stop its writers")
	}
	return errors.New(written + " is still being written through the block, as users with the role root or restore can; stop that writer")
}

// reopenSource has time of its own, as the pass may have none left.
func (p *pass) reopenSource() error {
	if !p.desired.BlockedByCutover() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), firstContact)
	defer cancel()
	return retry(ctx, p.run.log, func() error {
		// A successor may be in a cutover of its own by now. If none is, this pass's block may have come after its undo.
		if p.term.held.MayHaveExpired() {
			if d, err := p.clusters.store.Read(ctx); err != nil || d.SourceBlock != nil {
				return errors.New("the lease has lapsed, so that is for the next holder to decide")
			}
		}
		return p.clusters.unblockSource(ctx, p.desired)
	})
}

// undo reopens the source, readies the target for the stream again, and calls the cutover off.
func (p *pass) undo(cause error) error {
	blocked := p.desired.BlockedByCutover()
	if p.desired.Closing() {
		// A transaction that was abandoned would hold up the changes of indexes.
		if _, err := p.term.writer.Fence(p.ctx); err != nil {
			return err
		}
		if err := p.reopenSource(); err != nil {
			return fmt.Errorf("lift the source's write block: %w", err)
		}
		if err := p.engine.RefuseDuplicates(p.ctx, false); err != nil {
			return err
		}
	}
	cause = fmt.Errorf("the cutover is called off, and the replication goes on: %w", cause)
	p.run.log.Warn(cause.Error())
	p.run.cutover.closedAt, p.run.cutover.failure = time.Time{}, nil
	err := p.term.amend(p.ctx, func(d *state.Replication) error {
		if blocked {
			d.SourceBlock = nil
		}
		if d.Finalize != nil && d.Finalize.ID == p.desired.Finalize.ID {
			d.CallOffFinalize(cause)
		}
		return nil
	})
	if err == nil {
		p.run.activity.Worked()
	}
	return err
}

// open is for a sealed stream. It says whether Exec has returned, so that the slow work may begin.
func (p *pass) open() (bool, error) {
	if err := p.unblockTarget(); err != nil {
		return false, err
	}
	own := &p.run.cutover
	p.run.startExec(p.desired.Cutover().Exec)
	if p.desired.Cutover().OpenedAt.IsZero() {
		now, err := p.clusters.store.Now(p.ctx)
		if err == nil {
			err = p.noteInRequest(func(d *state.Replication) { d.Cutover().OpenedAt, d.TargetBlock = now, nil })
		}
		if err != nil {
			return false, err
		}
		p.run.log.Info("the target is open")
	}
	p.run.activity.Await(activity.Wait{What: "the command of --exec", OnServer: true})
	select {
	case <-own.executed:
	case <-p.pause.Done():
		return false, nil
	}
	p.run.activity.Worked()
	if !own.noteOutcome(new(*p.desired.Cutover())) {
		return true, nil
	}
	return true, p.noteInRequest(func(d *state.Replication) { own.noteOutcome(d.Cutover()) })
}
