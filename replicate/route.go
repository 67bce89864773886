package replicate

import (
	"fmt"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/state"
)

func (e *Engine) route(event *change.Event) (*apply.Destination, error) {
	collection := e.schema.Of(event)
	if collection == nil {
		ns := event.Namespace()
		if !e.plan.Selection.Has(ns.DB, ns.Name) || !event.Time.After(e.State.Checkpoint.Milestones.ListedAt) {
			return nil, nil
		}
		return nil, catalog.Fault{Namespace: catalog.Visible(ns), Err: fmt.Errorf("%s has events, but neither the first listing nor the stream has shown it; run `pcsm repair`", ns)}
	}
	if collection.Phase != catalog.Following {
		return nil, nil // Its sweep will find these changes in the source's documents.
	}
	to := &apply.Destination{Collection: collection}
	cloning := e.State.Tasks.Has(collection.Key, state.Clone)
	unsettled := !event.Time.After(e.State.Checkpoint.Unsettled)
	switch {
	case e.repairing(collection), unsettled && collection.Capped():
		to.Trust = apply.Doubtful
	case unsettled && (!e.Source.Info().CommitsAtOneTime() || e.mayBeOwnWrite(event)):
		to.Trust = apply.Unsettled
	case cloning, collection.Where != nil, e.mayBeMidMove(collection, event):
		to.Trust = apply.Partial
	}
	to.Resharded = !collection.HasHad(event.UUID)
	if !collection.SettlesAt.After(event.Time) && !to.Resharded {
		to.SourceKey = collection.ShardKey
	}
	to.TooNew = collection.TimeSeries() && e.Source.Info().CompressesAllBuckets() && !e.Target.Info().CompressesAllBuckets()
	to.Filling = cloning && collection.Capped()
	return to, nil
}

func (e *Engine) repairing(collection *catalog.Collection) bool {
	return e.Progress().RepairAwaited() || e.State.Tasks.Has(collection.Key, state.Repair)
}

// mayBeOwnWrite says that the way back may be meeting the last transactions that pcsm wrote in the other direction.
func (e *Engine) mayBeOwnWrite(event *change.Event) bool {
	return e.plan.Resumes && !event.Time.After(e.State.Checkpoint.Milestones.ListedAt)
}
