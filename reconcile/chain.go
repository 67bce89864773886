package reconcile

import (
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

// In a chain, the source is itself a target. Until that replication ends, it has no unique or TTL behaviour to pass on.

// followUpstream records when the stream has passed the finalize of a source that was a copy.
func (p *pass) followUpstream() error {
	if !p.desired.SourceIsCopy {
		return nil
	}
	if err := p.watchUpstream(); err != nil || p.upstreamEnded.IsZero() || !p.engine.Progress().CaughtUp(p.upstreamEnded) {
		return err
	}
	p.desired.SourceIsCopy = false
	return p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Plan.Generation != p.desired.Plan.Generation {
			return state.ErrUnchanged
		}
		d.SourceIsCopy = false
		return nil
	})
}

func (p *pass) watchUpstream() error {
	if !p.desired.SourceIsCopy || !p.upstreamEnded.IsZero() {
		return nil
	}
	up, err := p.clusters.readUpstream(p.ctx)
	if err == nil && !up.anyUnderWay() {
		p.upstreamEnded, err = p.clusters.source.Now(p.ctx)
		p.run.goal = clock.Latest(p.run.goal, p.upstreamEnded)
	}
	return err
}
