package sweep

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

func (p *pass) commit(ctx context.Context, slot int, c state.Commit) error {
	if err := p.State.Commit(ctx, slot, c); err != nil {
		return err
	}
	p.steps.Add(1)
	p.Compared.Add(c.Verified.Bytes)
	p.Copied.Add(c.Counts.CopiedDocuments)
	p.Activity.Worked()
	p.Activity.SweepMoves()
	return nil
}

func (p *pass) save(ctx context.Context, slot int, collections ...*catalog.Collection) error {
	return p.commit(ctx, slot, state.Commit{Catalog: catalog.Edit{Changed: collections}})
}

// record returns a commit with the checkpoint's share of a step.
func (p *pass) record(action state.Action, tally state.Tally, unsettled bson.Timestamp) (c state.Commit) {
	switch action {
	case state.Clone:
		c.Counts, c.Differs = state.Counts{CopiedDocuments: tally.Documents, CopiedBytes: tally.Bytes}, tally.Reordered
	case state.Verify:
		return state.Commit{Verified: tally}
	case state.Repair:
		c.Repaired = tally
	}
	if unsettled.After(p.at) {
		c.Unsettled = unsettled
		for old := p.Unsettled.Load(); unsettled.After(*old) && !p.Unsettled.CompareAndSwap(old, &unsettled); {
			old = p.Unsettled.Load()
		}
	}
	return c
}
