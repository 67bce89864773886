package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

// ownCutover is a run's part in the cutover of its Options. The run asks for that as the holder,
// so whoever else finds the request knows that this run has lost the lease.
type ownCutover struct {
	// request is the ID, once the run has tried to store it. asked says that it has been seen stored.
	request string
	asked   bool
	// closedAt is when this run stopped the source's writes, and failure why it then gave up.
	closedAt time.Time
	failure  error
	// executed is closed when Exec has returned. It is nil until that has been started.
	executed chan struct{}
	exec     state.ExecOutcome
	execErr  error
	outage   time.Duration
}

func (c *ownCutover) isAsked(d state.Replication) bool {
	stored := d.Finalize != nil && d.Finalize.ID == c.request || d.Outcomes[state.ToFinalize].Request == c.request
	c.asked = c.asked || c.request != "" && stored
	return c.asked
}

func (r *run) wantsToAsk(d state.Replication) bool {
	return r.options.Cutover != nil && d.State == Running && !r.cutover.isAsked(d)
}

func (r *run) askForLease(ctx context.Context) error {
	election := r.clusters().election
	holder, err := election.Read(ctx)
	if err != nil || holder.StepDown {
		return err
	}
	return election.AskToStepDown(ctx, holder.Term)
}

func (p *pass) askToCutOver() error {
	own, options := &p.run.cutover, p.run.options.Cutover
	cutover := state.Cutover{Attended: true, MaxOutage: options.MaxOutage}
	if own.request = rand.Text(); options.Exec != nil {
		cutover.Exec = state.ExecPending
	}
	request, err := p.clusters.newCutover(p.ctx, own.request, cutover)
	if err != nil {
		return err
	}
	progress, err := p.clusters.store.ReadCheckpoint(p.ctx, p.desired.Plan)
	if err != nil {
		return err
	}
	return p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Revision != p.desired.Revision {
			return state.ErrUnchanged
		}
		askToCutOver(d, progress, request)
		return nil
	})
}

// startExec runs the run's own Exec, once, unless some run has done that with success. The target must be open.
func (r *run) startExec(stored state.ExecOutcome) {
	own := &r.cutover
	if own.executed != nil {
		return
	}
	own.executed = make(chan struct{})
	var exec func() error
	if r.options.Cutover != nil && stored != state.ExecDone {
		exec = r.options.Cutover.Exec
	}
	go func() {
		defer close(own.executed)
		if exec != nil {
			own.execErr = exec()
			own.exec = map[bool]state.ExecOutcome{true: state.ExecDone, false: state.ExecFailed}[own.execErr == nil]
		}
		if !own.closedAt.IsZero() {
			own.outage = time.Since(own.closedAt)
		}
	}()
}

// noteOutcome adds to the stored cutover what this run knows, once Exec has returned. It says whether that changes anything.
func (c *ownCutover) noteOutcome(stored *state.Cutover) bool {
	before := *stored
	stored.Exec, stored.Outage = cmp.Or(c.exec, stored.Exec), cmp.Or(c.outage, stored.Outage)
	return stored.Exec != before.Exec || stored.Outage != before.Outage
}

// finishCutover is for a run that has ended. It runs Exec if another holder has opened the target, and waits for it.
func (r *run) finishCutover() error {
	own, c := &r.cutover, r.clusters()
	if r.options.Cutover == nil || !c.targetFit.Load() {
		return nil
	}
	if own.executed == nil {
		ctx, cancel := context.WithTimeout(context.Background(), c.cleanUpTimeout())
		defer cancel()
		status, err := c.status(ctx)
		if err != nil || !status.CanWrite || status.Finalization.Cutover == nil {
			return nil //nolint:nilerr // The run has met this error too, or has missed its goal.
		}
		r.startExec(state.ExecOutcome(status.Finalization.Cutover.Exec))
	}
	<-own.executed
	ctx, cancel := context.WithTimeout(context.Background(), c.cleanUpTimeout())
	defer cancel()
	err := c.amendAsStored(ctx, func(d *state.Replication) error {
		if d.Cutover() == nil || !own.noteOutcome(d.Cutover()) {
			return state.ErrUnchanged
		}
		return nil
	})
	if err != nil {
		r.log.Warn("the cutover's outcome is not stored", "error", err)
	}
	if own.execErr != nil {
		return refuse(fmt.Sprintf("the target is open and the source stays closed, but --exec has failed: %v", own.execErr),
			"send the applications to the target; `pcsm cutover --exec` runs a command again")
	}
	return nil
}

// checkNoLateWrites is for a cutover that has ended. Whoever writes through the block may be slower than the outage was.
func (r *run) checkNoLateWrites(status *Status) error {
	if r.options.Cutover == nil || status == nil || status.State != Finalized {
		return nil
	}
	clock.Sleep(r.signal, quietTime-time.Since(r.cutover.closedAt))
	r.clusters().describeSource(r.signal, status)
	if status.SourceWrites == nil {
		return nil
	}
	return refuse("the target is open, but "+status.SourceWrites.String(), lateWritesFix)
}
