package replicate

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// This file is the Engine's part in --where. The package apply has the rules.

// queries are those by which the source can filter the stream's inserts: it would not judge them by a collection's collation.
func (e *Engine) queries() stream.Queries {
	queries := stream.Queries{}
	if len(e.plan.Selection.Where) == 0 {
		return queries
	}
	for _, collection := range e.schema.All() {
		if known := collection.OnTarget() || collection.Description == catalog.Described; known && collection.Query() != nil && !collection.Collated() {
			queries[collection.Source] = collection.Query()
		}
	}
	return queries
}

// refilter has the stream opened anew if the catalog has changed its queries. After a rename, the old ones would lose inserts.
func (e *Engine) refilter() {
	if e.stream != nil && e.barrier == nil && !e.stream.Queries().Equal(e.queries()) {
		e.closeStream()
	}
}

// sweepMarks brings in the documents that may have come to match, where the source is sure to have the snapshot.
// So the target is whole again after each batch. In an older backlog they wait for the sweep's own turn.
func (e *Engine) sweepMarks(ctx, stop context.Context) error {
	const recentSeconds = 30
	checkpoint := e.State.Checkpoint
	// At a time to pause there is no later one, so the snapshot is tried however old it is.
	old := e.behind > recentSeconds && (!e.held || !e.pausesBefore())
	marked := len(e.plan.Selection.Where) > 0 && e.State.Tasks.Counts()[state.Clone] > 0
	standing := e.HasCommitted() && checkpoint.Consistent() && e.barrier == nil && !checkpoint.Milestones.Sealed
	e.marksMove = false
	if !marked || !standing || old {
		return nil
	}
	pause, end := takeTurn(stop, sweepTurn)
	defer end()
	outcome, err := e.sweeper.RunMarks(ctx, pause, checkpoint.Lanes.Position().Through)
	e.marksMove = outcome.Worked
	if checkpoint.Unsettled = *e.sweeper.Unsettled.Load(); !e.Progress().Sweeping() {
		e.fresh = bson.Timestamp{}
	}
	return err
}
