// Package apply writes batches of events to the target, exactly once.
package apply

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/stream"
)

// Applier moves a checkpoint forward. After an error, the checkpoint must be loaded again.
type Applier struct {
	Target     *cluster.Cluster
	Catalog    *catalog.Catalog
	Held       *lease.Held
	Checkpoint *checkpoint.Checkpoint
	Pace       *Pace
	Displaced  *displaced.Store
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
	limit := stream.Limit{Events: a.Pace.Events(), Bytes: a.Pace.Bytes(), Commands: checkpoint.MostLanes * a.commandsPerLane()}
	if capped := a.Checkpoint.Capped; capped.Attempt > capped.Done {
		limit.MustInclude = capped.Attempt
	}
	limit.MustInclude = max(limit.MustInclude, a.Checkpoint.MustInclude)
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
	aligned := lanes.Aligned()
	if aligned {
		count, byCollection := a.chooseLanes(ctx, batch, len(routes))
		lanes.Begin(lanes.Position(), count, byCollection)
	}
	perLane, capped := a.divide(batch, routes)
	if err := a.applyCapped(ctx, capped); err != nil {
		return 0, err
	}
	// One lane's failure does not cancel the others, whose commits then count.
	var group errgroup.Group
	applied := 0
	for n, lane := range perLane {
		if aligned || batch.End.Token > lanes.At[n].Token {
			update := lanes.Advance(n, batch, lane.read, lane.applied)
			if lane.reordered {
				checkpoint.NoteDifference(&update)
			}
			group.Go(func() error { return a.commit(ctx, n, update, lane) })
			applied += lane.applied
		}
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	a.Pace.observe(len(batch.Events), time.Since(started), a.travel(perLane))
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
			if to != nil {
				to.follows, to.collated, to.capped = to.Follows() && !to.Resharded, to.Collated(), to.Capped()
			}
			routes[event.UUID] = to
		}
	}
	return routes, nil
}

func (a *Applier) divide(batch stream.Batch, routes map[change.UUID]*Destination) (perLane []work, capped work) {
	at := a.Checkpoint.Lanes.At
	perLane = make([]work, len(at))
	var to *Destination
	for n := range batch.Events {
		event := &batch.Events[n]
		if n == 0 || event.UUID != batch.Events[n-1].UUID {
			to = routes[event.UUID]
		}
		isCapped := to != nil && to.capped
		var number int
		if !a.Checkpoint.Lanes.ByCollection {
			number = change.Lane(event.ID(), to != nil && to.collated, len(at))
		} else if to != nil {
			number = change.LaneOfName(to.Key, len(at))
		}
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
			lane.reordered = lane.reordered || (event.Kind == change.Insert || event.Kind == change.Replace) && !rawbson.BeginsWithID(event.Body)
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
	err := Commit(ctx, a.Held, n, update, func(ctx context.Context) error {
		w := &writer{target: a.Target, gathers: gathers(a.Target.Info())}
		for _, to := range lane.order {
			if err := a.displace(ctx, n, to, lane.events[to]); err != nil {
				return err
			}
			waves := [][]*change.Event{lane.events[to]}
			if to.ShardKey != nil {
				waves = change.Waves(lane.events[to], to.collated)
			}
			for _, wave := range waves {
				if err := to.write(ctx, w, change.InIDOrder(change.Fold(wave))); err != nil {
					return err
				}
			}
		}
		return sendGathered(ctx, a.Target, w.gathered)
	})
	if missed := (*miss)(nil); errors.As(err, &missed) {
		missed.identify(ctx, a.Target)
		return failedWrite(missed.collection, cluster.Quoting("_id "+missed.absent, missed))
	}
	return err
}

// conflictPatience is how long a transaction is tried again before the holder starts over from its checkpoint.
const conflictPatience = time.Second

// Commit is a fenced commit that outlasts brief conflicts, such as with an index build or a chunk's move.
// So writes may run more than once.
func Commit(ctx context.Context, held *lease.Held, slot int, update lease.Update, writes func(context.Context) error) error {
	pause := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, MaxInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := held.Commit(ctx, slot, update, writes)
		if err != nil && !cluster.Conflict(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(conflictPatience))
	return backoff.LastError(err)
}
