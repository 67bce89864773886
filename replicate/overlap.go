package replicate

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/apply"
	"pcsm/replicate/stream"
)

const (
	// overlapTime is how long batches follow one another before the lanes are aligned again, and the Engine can do something else.
	overlapTime = 5 * time.Second
	// At the end of a run, two batches of longestOverlapped still fit in the drain.
	longestOverlapped = 900 * time.Millisecond
)

// apply commits a batch about documents. Where commits take long, or one document fills a batch, it has the next batch of a backlog on its way meanwhile.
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
		if time.Since(started) > overlapTime || !e.overlaps(flight) {
			return e.finishLast(ctx, stop, flight, flight.Applied)
		}
		e.Target.ExpectTransactions(flight.Lanes())
		_ = e.Pace.Wait(stop, flight.Applied)  // It fails only when it is time to stop.
		e.stream.Fill(flight.Freed, e.limit()) // No lane could take the next batch sooner.
		var found bool
		if batch, found = e.stream.Following(stop, flight.Landed, e.limit()); !found {
			return e.finishLast(ctx, stop, flight, 0)
		}
		ahead = flight
	}
}

// overlaps says that the next batch should not wait for a flight's commits.
func (e *Engine) overlaps(flight *apply.Flight) bool {
	takes := cmp.Or(e.lastBatchTook, e.Pace.ExpectedBatchTime(flight.Travel))
	fitsInDrain := takes > 0 && takes < longestOverlapped
	// Whoever waits for a time should not wait for another batch too.
	reaches := func(at bson.Timestamp) bool { return flight.Batch.End.Covers(at) && !flight.From.Covers(at) }
	leavesRoom := e.Target.CommitsSlowly() || flight.Sparse()
	return leavesRoom && fitsInDrain && flight.Lanes() > 1 && !e.draining && !e.Pace.Brake.On() && !reaches(e.goal) && !reaches(e.fresh)
}

// finishLast also rests, and pays for the events that are not paid for yet.
func (e *Engine) finishLast(ctx, stop context.Context, flight *apply.Flight, unpaid int) error {
	if err := e.finish(ctx, flight, nil); err != nil {
		return err
	}
	if flight.Applied > 0 && !e.draining {
		e.Pace.Rest(stop, flight.Took)
	}
	_ = e.Pace.Wait(stop, unpaid) // It fails only when it is time to stop.
	return nil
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
	if flight.Lanes() > 1 {
		e.lastBatchTook = flight.Took
	}
	e.noteCommitted(flight.Batch, flight.From, flight.Applied)
	return nil
}
