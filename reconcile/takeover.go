package reconcile

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate"
	"pcsm/replicate/early"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
)

// firstLook is what a run's first check has read besides the desired state. If the lease was free, all that is likely to hold after the fence.
type firstLook struct {
	progress state.Progress
	sizes    pace.Sizes
}

// takeOver fences, and reads what the pass goes by. The head start is nil unless it fits that.
func (p *pass) takeOver() (progress state.Progress, headStart *replicate.HeadStart, err error) {
	p.run.activity.Await(awaitingTarget)
	headStart = p.beginHeadStart()
	group, ctx := errgroup.WithContext(p.ctx)
	group.Go(func() error { return p.run.loadHealth(ctx) })
	group.Go(func() (err error) {
		if headStart != nil {
			if progress, err = p.confirm(ctx, headStart); !errors.Is(err, errOutdated) {
				return err
			}
			headStart.Close()
			headStart = nil
		}
		p.desired, progress, err = p.term.writer.FenceAndRead(ctx)
		return err
	})
	if err := group.Wait(); err != nil {
		return progress, nil, err
	}
	p.run.desired = p.desired
	p.supervisor.loaded.Store(p.desired.Revision)
	if p.desired.Observed != p.desired.Revision {
		err = p.clusters.store.Observe(p.ctx, p.desired.Revision)
	}
	return progress, headStart, err
}

func (p *pass) beginHeadStart() *replicate.HeadStart {
	r, look := p.run, p.run.firstLook
	// A head start does not migrate.
	if r.firstLook = nil; look == nil || r.desired.Format != state.Format {
		return nil
	}
	p.desired = r.desired
	r.pace.Resume(look.sizes) // The stream needs some now. loadHealth has the last word.
	r.pace.SetLatency(r.limits().roundTrip, p.term.held.Latency())
	return replicate.NewHeadStart(p.ctx, p.job(), look.progress)
}

var errOutdated = errors.New("the desired state has changed since the first check")

// confirm fences, and loads a head start in the round trip that shows whether it is outdated.
func (p *pass) confirm(ctx context.Context, headStart *replicate.HeadStart) (state.Progress, error) {
	writer := p.term.writer
	if err := writer.Held.Fence(ctx, writer.Fenced()); err != nil {
		return state.Progress{}, err
	}
	loaded := early.Check(func() error { return headStart.Load(ctx) })
	d, progress, err := writer.ReadBoth(ctx)
	loadErr := loaded()
	// Revisions count from one again if someone drops the state's database.
	if err == nil && (d.Revision != p.desired.Revision || d.Plan.Generation != p.desired.Plan.Generation || !progress.Begun()) {
		return progress, errOutdated
	}
	p.desired = d
	return progress, cmp.Or(err, loadErr)
}
