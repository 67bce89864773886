package replicate

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/apply"
	"pcsm/replicate/stream"
)

// overlapTime is how long batches follow one another before the lanes are aligned again, and the Engine can do something else.
const overlapTime = 3 * time.Second

// apply commits a batch about documents. Where commits take long, it has the next batch of a backlog on its way meanwhile.
// Nothing is in flight when it returns.
func (e *Engine) apply(ctx, stop context.Context, batch stream.Batch) error {
	e.Activity.Await(awaitingCommit)
	defer e.Target.ExpectTransactions(0)
	var ahead *apply.Flight
	for started := time.Now(); ; {
		var flight *apply.Flight
		err := e.judgeQuiet(ctx, &batch)
		if err == nil {
			flight, err = e.applier.Start(ctx, batch, ahead)
		}
		if failure := e.finish(ctx, ahead, flight); failure != nil {
			return failure
		}
		if err != nil {
			return err
		}
		following := false
		if stop.Err() == nil && time.Since(started) < overlapTime && e.overlaps(flight) {
			e.Target.ExpectTransactions(flight.Lanes())
			_ = e.Pace.Wait(stop, flight.Applied) // It fails only when it is time to stop.
			batch, following = e.stream.Following(flight.Landed, e.applier.Limit(), apply.SmallBatch)
			ahead = flight
		}
		if following {
			continue
		}
		if err := e.finish(ctx, flight, nil); err != nil || ahead == flight {
			return err
		}
		_ = e.Pace.Rest(stop, flight.Applied, started)
		return nil
	}
}

// overlaps says that a flight leaves the link or the target idle while it commits, and that no time is waited for which it has reached.
func (e *Engine) overlaps(flight *apply.Flight) bool {
	target := e.Target.Info()
	slowCommits := e.Target.Remote() || target.Sharded || len(target.Hosts) > 1
	reached := func(at bson.Timestamp) bool { return flight.Batch.End.Covers(at) && !flight.From.Covers(at) }
	return slowCommits && flight.Lanes() > 1 && !e.Pace.Brake.On() && !reached(e.goal) && !reached(e.fresh)
}

// finish waits for a flight, if there is one. After a failure, it also waits for the one behind.
func (e *Engine) finish(ctx context.Context, flight, behind *apply.Flight) error {
	if flight == nil {
		return nil
	}
	if err := e.applier.Finish(flight); err != nil {
		if behind != nil {
			<-behind.Landed.Done()
		}
		return e.awaitDeparture(ctx, flight.Batch, err)
	}
	e.Log.Log(ctx, activity.Trace, "batch", "events", len(flight.Batch.Events), "lanes", flight.Lanes(), "through", flight.Batch.End, "overlapped", behind != nil)
	e.noteCommitted(flight.Batch, flight.From, flight.Applied)
	return nil
}
