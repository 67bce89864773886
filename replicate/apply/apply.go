// Package apply writes batches of events to the target, exactly once.
package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/stream"
)

// A batch within both limits is one transaction, so that the target is level at every moment.
const (
	eventsPerLane = 1000
	bytesPerLane  = 2 << 20
	// Each collection costs every lane its own commands.
	eventsPerCommand = 25
)

// Applier moves a checkpoint forward. After an error, the checkpoint must be loaded again.
type Applier struct {
	Target     *cluster.Cluster
	Held       *lease.Held
	Checkpoint *checkpoint.Checkpoint
	Pace       *Pace
	// Route says where the events of an event's collection go. It is nil for those that go nowhere.
	Route func(first *change.Event) (*Destination, error)
}

// work is what one lane, or the capped collections, have to write.
type work struct {
	read, applied int
	order         []*Destination
	events        map[*Destination][]*change.Event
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
	limit := stream.Limit{Events: a.Pace.Events(), Bytes: a.Pace.Bytes()}
	if capped := a.Checkpoint.Capped; capped.Attempt > capped.Done {
		limit.Reach = capped.Attempt
	}
	return limit
}

// Apply commits a batch of events about documents, and returns how many it applied.
// Lanes that a predecessor left ahead of the others skip what they already have.
func (a *Applier) Apply(ctx context.Context, batch stream.Batch) (int, error) {
	started := time.Now()
	routes, err := a.route(batch)
	if err != nil {
		return 0, err
	}
	lanes := &a.Checkpoint.Lanes
	together := lanes.Together()
	if together {
		lanes.Begin(lanes.Position(), laneCount(batch, len(routes)))
	}
	perLane, capped := a.divide(batch, routes)
	if err := a.applyCapped(ctx, capped); err != nil {
		return 0, err
	}
	// One lane's failure does not cancel the others, whose commits then count.
	var group errgroup.Group
	applied := 0
	for n, lane := range perLane {
		if together || batch.End.Token > lanes.At[n].Token {
			update := lanes.Advance(n, batch, lane.read, lane.applied)
			group.Go(func() error { return a.commit(ctx, n, update, lane) })
			applied += lane.applied
		}
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	a.Pace.observe(len(batch.Events), time.Since(started))
	return applied, nil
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
			routes[event.UUID] = to
		}
	}
	return routes, nil
}

func laneCount(batch stream.Batch, collections int) int {
	events := batch.Events
	if len(events) == 0 || events[0].Time.Equal(events[len(events)-1].Time) && batch.End.Level {
		return 1 // One source transaction stays one transaction.
	}
	bytes := 0
	for n := range events {
		bytes += len(events[n].Raw)
	}
	byEvents := min(1+(len(events)-1)/eventsPerLane, max(2, len(events)/(collections*eventsPerCommand)))
	return min(checkpoint.MostLanes, len(events), max(byEvents, 1+bytes/bytesPerLane))
}

func (a *Applier) divide(batch stream.Batch, routes map[change.UUID]*Destination) (perLane []work, capped work) {
	at := a.Checkpoint.Lanes.At
	perLane = make([]work, len(at))
	var to *Destination
	var collated, isCapped bool
	for n := range batch.Events {
		event := &batch.Events[n]
		if n == 0 || event.UUID != batch.Events[n-1].UUID {
			to = routes[event.UUID]
			collated, isCapped = to != nil && to.Collated(), to != nil && to.Capped()
		}
		number := change.Lane(event.ID(), collated, len(at))
		if isCapped && event.Token > a.Checkpoint.Capped.Done {
			capped.add(to, event)
		}
		if event.Token <= at[number].Token {
			continue
		}
		lane := &perLane[number]
		lane.read++
		if to != nil {
			lane.applied++
			if !isCapped {
				lane.add(to, event)
			}
		}
	}
	return perLane, capped
}

func (a *Applier) commit(ctx context.Context, n int, update lease.Update, lane work) error {
	if len(lane.order) == 0 {
		return a.Held.Commit(ctx, n, update, nil)
	}
	err := a.Held.Commit(ctx, n, update, func(ctx context.Context) error {
		for _, to := range lane.order {
			if err := to.write(ctx, a.Target, change.Fold(lane.events[to])); err != nil {
				return err
			}
		}
		return nil
	})
	if missed := (*miss)(nil); errors.As(err, &missed) {
		missed.identify(ctx, a.Target)
		return fmt.Errorf("write to %s: %w", missed.collection.Visible(), missed)
	}
	return err
}

// applyCapped writes outside any transaction. It first records how far it will go: a successor
// that finds the record redoes at least that much, idempotently. To redo less would put old
// documents behind newer ones.
func (a *Applier) applyCapped(ctx context.Context, capped work) error {
	if len(capped.order) == 0 {
		return nil
	}
	state := &a.Checkpoint.Capped
	redo := state.Attempt > state.Done
	for _, events := range capped.events {
		state.Attempt = max(state.Attempt, events[len(events)-1].Token)
	}
	save := func() error {
		return a.Held.Commit(ctx, checkpoint.Control, lease.Update{Set: bson.M{"capped": *state}}, nil)
	}
	if err := save(); err != nil {
		return err
	}
	for _, to := range capped.order {
		events := capped.events[to]
		if redo {
			to.Trust = Doubtful
		}
		// Only an insert evicts. Growth that came after the last one must come after it here too.
		cut := len(events)
		for cut > 0 && events[cut-1].Kind != change.Insert {
			cut--
		}
		for _, part := range [][]*change.Event{events[:cut], events[cut:]} {
			if err := a.Held.Check(ctx); err != nil {
				return err
			}
			if err := to.write(ctx, a.Target, change.Fold(part)); err != nil {
				return err
			}
		}
	}
	state.Done = state.Attempt
	return save()
}
