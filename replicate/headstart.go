package replicate

import (
	"context"

	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// HeadStart is Open in steps that share their round trips with the holder's fence. It goes by a Progress
// that was read before the fence, and is good only if the desired state then turns out to be the same.
type HeadStart struct {
	engine *Engine
	from   stream.Position
}

// NewHeadStart opens the stream where that depends on nothing but the checkpoint. It returns nil unless the replication just goes on.
func NewHeadStart(ctx context.Context, job Job, expected state.Progress) *HeadStart {
	if !job.Running || !expected.Begun() || expected.Checkpoint.Milestones.Adopting || expected.AmendmentAwaited() || expected.RestartAwaited() {
		return nil
	}
	h := &HeadStart{engine: newEngine(job, expected.Plan), from: expected.Checkpoint.Lanes.Position()}
	if len(expected.Plan.Selection.Where) == 0 {
		h.engine.openStream(ctx, h.from)
	}
	return h
}

// Load must follow the fence.
func (h *HeadStart) Load(ctx context.Context) error { return h.engine.load(ctx) }

// Open must follow Load.
func (h *HeadStart) Open(ctx context.Context) (*Engine, error) {
	e := h.engine
	// The fence may have let a predecessor's last commit through.
	if e.State.Checkpoint.Lanes.Position() != h.from {
		h.Close()
	}
	return e, e.openBy(ctx, e.resume)
}

// Close ends the stream.
func (h *HeadStart) Close() { h.engine.closeStream() }
