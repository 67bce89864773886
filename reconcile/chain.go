package reconcile

import "pcsm/replicate/clock"

// In a chain, the source is itself a target. Until that replication ends, it has no unique or TTL behaviour to pass on.

// report records that all is well, and whether the stream has passed the finalize of a source that was a copy.
func (p *pass) report() error {
	if err := p.engine.Report(p.ctx); err != nil || !p.desired.SourceIsCopy {
		return err
	}
	if err := p.watchUpstream(); err != nil || p.upstreamEnded.IsZero() || !p.engine.Progress().CaughtUp(p.upstreamEnded) {
		return err
	}
	p.desired.SourceIsCopy = false
	return p.amendFenced(p.ctx, func(d *desired) error {
		if d.Plan.Generation != p.desired.Plan.Generation {
			return errUnchanged
		}
		d.SourceIsCopy = false
		return nil
	})
}

func (p *pass) watchUpstream() error {
	if !p.desired.SourceIsCopy || !p.upstreamEnded.IsZero() {
		return nil
	}
	up, err := p.readUpstream(p.ctx)
	if err == nil && !up.unfinalized() {
		p.upstreamEnded, err = p.source.Now(p.ctx)
		p.goal = clock.Latest(p.goal, p.upstreamEnded)
	}
	return err
}
