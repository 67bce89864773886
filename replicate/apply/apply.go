// Package apply writes batches of events to the target, exactly once.
package apply

import (
	"context"
	"errors"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/pace"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// Applier moves a checkpoint forward. After an error, the checkpoint must be loaded again.
type Applier struct {
	Source, Target *cluster.Cluster
	State          *state.Writer
	Schema         *schema.Editor
	Pace           *pace.Pace
	Activity       *activity.Monitor
	Displaced      *displaced.Store
	// Repairing says that a collection is yet to be repaired.
	Repairing func(*catalog.Collection) bool
	// TargetIsAhead says that what is being repaired may have versions of documents that the source has lost.
	TargetIsAhead bool
	// Route says where the events of an event's collection go. It is nil for those that go nowhere.
	Route func(first *change.Event) (*Destination, error)
}

// work is what one lane, or the capped collections, have to write.
type work struct {
	read, applied int
	// reordered says that a document does not begin with its _id.
	reordered bool
	order     []*Destination
	events    map[*Destination][]*change.Event
}

func (w *work) add(to *Destination, event *change.Event) {
	if w.events == nil {
		w.events = map[*Destination][]*change.Event{}
	}
	events, known := w.events[to]
	if !known {
		w.order = append(w.order, to)
	}
	w.events[to] = append(events, event)
}

// Limit bounds the next batch.
func (a *Applier) Limit() stream.Limit {
	checkpoint := a.State.Checkpoint
	limit := stream.Limit{
		Events: a.Pace.Events(), Commands: lanesByCollection * a.commandsPerLane(), WholeBytes: a.Pace.Batch.Bytes(), Bytes: a.Pace.Transaction.Bytes(),
		MustInclude: checkpoint.MustInclude, Patience: transactionRoundTrips * a.Target.Info().RoundTrip, // A small batch takes as many round trips as a full one.
	}
	// The batch takes all of an unfinished attempt and no more, or new writes could keep it from ever being finished.
	if capped := checkpoint.Capped; capped.Attempt > max(capped.Done, checkpoint.Lanes.Position().Token) {
		limit.MustInclude, limit.Events = max(limit.MustInclude, capped.Attempt), 1
	}
	return limit
}

// sizeOf is the size that must shrink for a smaller batch than a flight's.
func (a *Applier) sizeOf(f *Flight) *pace.Size {
	// A huge document may have had another beside it, and so says nothing of single transactions.
	oneOfTwo := len(f.Batch.Events) == 1 && f.Sparse()
	if f.Batch.AtOneTime() && !oneOfTwo {
		return a.Pace.Transaction
	}
	return a.Pace.Batch
}

func (a *Applier) route(batch stream.Batch) (map[change.UUID]*Destination, error) {
	routes := map[change.UUID]*Destination{}
	for n := range batch.Events {
		event := &batch.Events[n]
		if n > 0 && event.UUID == batch.Events[n-1].UUID {
			continue
		}
		if _, known := routes[event.UUID]; !known {
			to, err := a.Route(event)
			if err != nil {
				return nil, err
			}
			if to != nil {
				to.follows, to.collated, to.capped = to.Follows() && !to.Resharded, to.Collated(), to.Capped()
				to.filtered = a.filterOf(to.Collection)
			}
			routes[event.UUID] = to
		}
	}
	return routes, nil
}

func (a *Applier) divide(batch stream.Batch, routes map[change.UUID]*Destination) (perLane []work, capped []routed) {
	at := a.State.Checkpoint.Lanes.At
	perLane = make([]work, len(at))
	var to *Destination
	for n := range batch.Events {
		event := &batch.Events[n]
		if n == 0 || event.UUID != batch.Events[n-1].UUID {
			to = routes[event.UUID]
		}
		isCapped := to != nil && to.capped
		var number int
		if !a.State.Checkpoint.Lanes.ByCollection {
			number = change.Lane(event.ID(), to != nil && to.collated, len(at))
		} else if to != nil {
			number = change.LaneOfName(to.Key, len(at))
		}
		if isCapped && event.Token > a.State.Checkpoint.Capped.Done {
			capped = append(capped, routed{to, event})
		}
		if event.Token <= at[number].Token {
			continue
		}
		lane := &perLane[number]
		lane.read++
		if to != nil {
			lane.applied++
			lane.reordered = lane.reordered || (event.Kind == change.Insert || event.Kind == change.Replace) && !rawbson.BeginsWithID(event.Body)
			if !isCapped {
				lane.add(to, event)
			}
		}
	}
	return perLane, capped
}

// commit returns the marks that it has stored.
func (a *Applier) commit(ctx context.Context, n int, commit state.Commit, lane work) (marks []*state.Task, err error) {
	if len(lane.order) == 0 {
		return nil, a.State.Commit(ctx, n, commit)
	}
	for _, to := range lane.order {
		if err := a.saveMoving(ctx, n, to, lane.events[to]); err != nil {
			return nil, failedWrite(to.Collection, catalog.AsDrift(err))
		}
	}
	commit.Documents = func(ctx context.Context) error {
		w := &writer{target: a.Target, state: a.State.Database().Name(), gathers: a.Target.Info().GathersWrites()}
		marks = nil
		for _, to := range lane.order {
			if err := a.displace(ctx, n, to, lane.events[to]); err != nil {
				return err
			}
			waves := [][]*change.Event{lane.events[to]}
			if to.ShardKey != nil {
				waves = change.Waves(lane.events[to], to.collated)
			}
			for _, wave := range waves {
				ops, more, err := a.narrow(ctx, n, w, to, change.Fold(wave))
				if err != nil {
					return failedWrite(to.Collection, catalog.AsDrift(err))
				}
				marks = append(marks, more...)
				if err := to.write(ctx, w, change.InIDOrder(ops)); err != nil {
					return err
				}
			}
		}
		return w.flush(ctx)
	}
	err = a.State.Commit(ctx, n, commit)
	if missed := (*miss)(nil); errors.As(err, &missed) {
		missed.identify(ctx, a.Target)
		return nil, failedWrite(missed.collection, cluster.Quoting("_id "+missed.absent, missed))
	}
	return marks, err
}
