package apply

import (
	"cmp"
	"context"
	"sync"
	"time"

	"pcsm/replicate/change"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// Flight is a batch whose lanes are on their way.
type Flight struct {
	Batch stream.Batch
	// From is where the lanes stood before it, and Applied how many of its events they write.
	From    stream.Position
	Applied int
	// Freed ends when one lane has committed or failed. Landed ends when all have, in the flight ahead too.
	Freed, Landed context.Context
	// Took is set by then. It leaves out the time in which the flight ahead was still under way.
	Took time.Duration
	// Travel is how long its round trips take.
	Travel time.Duration

	lanes []laneFlight
	err   error
}

type laneFlight struct {
	done  chan struct{}
	marks []*state.Task
	err   error
}

// Lanes is how many share the batch.
func (f *Flight) Lanes() int { return len(f.lanes) }

// Sparse says that it has fewer events than lanes.
func (f *Flight) Sparse() bool { return len(f.Batch.Events) < len(f.lanes) }

// Start sends a batch of events about documents on its way. Lanes that a predecessor left ahead of the others skip what they already have.
//
// A flight may be ahead of it. Where the batch can be divided as that one was, each lane
// then goes on as soon as its own commit is done. Otherwise the batch waits for all of them.
func (a *Applier) Start(ctx context.Context, batch stream.Batch, ahead *Flight) (*Flight, error) {
	routes, err := a.route(batch)
	if err != nil {
		return nil, err
	}
	lanes := &a.State.Checkpoint.Lanes
	aligned := lanes.Aligned()
	count, byCollection := a.chooseLanes(ctx, batch, len(routes))
	// A shared collection keeps its unique indexes, so a value must be freed in the transaction that takes it.
	byCollection = byCollection || a.Schema.Selection.AmongOthers
	if ahead != nil && (!aligned || !a.dividesAlike(count, byCollection) || hasCapped(routes)) {
		if <-ahead.Landed.Done(); ahead.err != nil {
			return nil, ahead.err
		}
		ahead = nil
	}
	if aligned && ahead == nil {
		if err := a.State.EnsureSlots(ctx, count); err != nil {
			return nil, err
		}
		lanes.Begin(lanes.Position(), count, byCollection)
	}
	started := time.Now()
	perLane, capped := a.divide(batch, routes)
	if err := a.applyCapped(ctx, capped); err != nil {
		return nil, err
	}
	landed, land := context.WithCancel(context.Background())
	freed, free := context.WithCancel(landed)
	f := &Flight{Batch: batch, From: lanes.Position(), Freed: freed, Landed: landed, lanes: make([]laneFlight, len(perLane)), Travel: a.travel(perLane)}
	bytes := change.Size(batch.Events)
	// One lane's failure does not cancel the others, whose commits then count.
	var commits sync.WaitGroup
	for n, lane := range perLane {
		own := &f.lanes[n]
		own.done = make(chan struct{})
		if !aligned && batch.End.Token <= lanes.At[n].Token {
			close(own.done)
			continue
		}
		commit := lanes.Advance(n, batch)
		commit.Counts, commit.Differs = state.Counts{EventsRead: int64(lane.read), EventsApplied: int64(lane.applied)}, lane.reordered
		f.Applied += lane.applied
		commits.Go(func() {
			defer free()
			defer close(own.done)
			if own.err = ahead.awaitLane(n); own.err != nil {
				return
			}
			began := time.Now()
			if own.marks, own.err = a.commit(ctx, n, commit, lane); own.err == nil && aligned && !f.Sparse() && !a.Pace.Held() {
				a.Pace.Lanes.Observe(bytes/len(perLane), began, len(perLane))
			}
		})
	}
	go func() {
		defer free()
		defer land()
		a.await(f, ahead, &commits, started)
	}()
	return f, nil
}

// awaitLane returns at once if there is no flight.
func (f *Flight) awaitLane(n int) error {
	if f == nil {
		return nil
	}
	<-f.lanes[n].done
	return f.lanes[n].err
}

// await lets the sizes learn from the lanes' commits, from when the flight ahead has landed.
func (a *Applier) await(f, ahead *Flight, commits *sync.WaitGroup, started time.Time) {
	if ahead != nil {
		<-ahead.Landed.Done()
		if started, f.err = time.Now(), ahead.err; f.err != nil {
			commits.Wait()
			return // That failure has been learnt from already.
		}
	}
	size, bytes := a.sizeOf(f), change.Size(f.Batch.Events)
	step := size.Begin(bytes)
	commits.Wait()
	for _, lane := range f.lanes {
		f.err = cmp.Or(f.err, lane.err)
	}
	f.Took = time.Since(started)
	if step.End(f.err); f.err == nil && size != a.Pace.Transaction {
		a.Pace.Transaction.Passed(bytes, f.Took) // It bounds this kind of batch too.
	}
}

// Finish waits for a flight to land.
func (a *Applier) Finish(f *Flight) error {
	if <-f.Landed.Done(); f.err == nil {
		a.Pace.ObserveEvents(len(f.Batch.Events), f.Took, f.Travel)
		for _, lane := range f.lanes {
			a.State.Tasks.Remember(lane.marks)
		}
	}
	return f.err
}

func hasCapped(routes map[change.UUID]*Destination) bool {
	for _, to := range routes {
		if to != nil && to.capped {
			return true
		}
	}
	return false
}
