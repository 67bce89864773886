package stream

import (
	"context"
	"time"

	"pcsm/replicate/change"
	"pcsm/replicate/clock"
)

// This file is about how far a stream is known to be complete, and how an idle one is made to show that.

// endOf judges a post-batch token. One at time T can have events of T still to come.
func (r *reader) endOf(token change.Token, empty bool) (*Position, error) {
	at, err := token.Time()
	if err != nil {
		return nil, err
	}
	// A secondary that is behind answers with the time at which the cursor began.
	mayLag := r.source.SparesPrimary() && at.Equal(clock.JustAfter(r.complete.Through)) && !at.Equal(r.lastEvent)
	switch resumedInside := token <= r.complete.Token && !r.complete.BetweenTransactions; {
	case empty && !at.After(r.committed) && !resumedInside && token >= r.complete.Token && !mayLag:
		// The server has read the last entry that there is, so no later one is needed to show that its time is over.
		r.complete = Position{Token: token, Through: clock.Latest(at, r.complete.Through), BetweenTransactions: true}
	case resumedInside:
		return nil, nil // The rest of the transaction has not come yet.
	case token <= r.complete.Token:
	case !r.source.Info().HasOneOplog() && token.NamesEvent():
		return nil, nil // It may be of a chunk's move, which mongos keeps to itself and cannot resume from.
	case at.After(r.lastEvent):
		r.complete = Position{Token: token, Through: clock.Latest(clock.JustBefore(at), r.complete.Through), BetweenTransactions: true}
	case empty && r.source.Info().CommitsAtOneTime():
		// A replica set unwinds a whole oplog entry before it runs out of events.
		r.complete = Position{Token: token, Through: at, BetweenTransactions: true}
	default:
		return nil, nil
	}
	end := r.complete
	return &end, nil
}

// noteUnfinished is for a cursor that has ended at an event. The next one may resume inside that event's transaction.
func (r *reader) noteUnfinished() {
	if at, err := r.delivered.Time(); err == nil && r.delivered > r.complete.Token && at.Equal(r.lastEvent) {
		r.complete = Position{Token: r.delivered, Through: clock.Latest(clock.JustBefore(at), r.complete.Through)}
	}
}

func (r *reader) awaited() bool { return r.goal.Load().at.After(r.complete.Through) }

// awaitTime is short when the server has something to say that would not wake it: that it has nothing more.
func (r *reader) awaitTime(unconfirmed bool) time.Duration {
	if !r.source.Info().HasOneOplog() {
		return idleWait / 5
	}
	if unconfirmed && !r.lastEvent.IsZero() || r.awaited() && r.source.WritesNotes() {
		return briefWait
	}
	if time.Since(r.goal.Load().since) < idleWait {
		return idleWait / 10 // A run that has just begun, or a short sweep, soon sets the next goal.
	}
	return idleWait
}

func (r *reader) noteGap() time.Duration {
	// mongos holds one shard's events back until every other has written something later.
	switch sharded := !r.source.Info().HasOneOplog(); {
	case sharded && r.awaited():
		return min(awaitedNoteGap, time.Since(r.goal.Load().since)/2)
	case sharded, r.awaited():
		return awaitedNoteGap
	}
	return idleNoteGap
}

// nudge lets an idle stream be proved complete: by a no-op, or where none can be written, by asking where the oplog ends.
func (r *reader) nudge(ctx context.Context) (nudged bool, err error) {
	if !r.source.WritesNotes() && r.awaited() && r.source.Info().HasOneOplog() {
		r.committed, err = r.source.Committed(ctx)
		return false, err
	}
	if time.Since(r.lastNote) <= r.noteGap() || !r.source.WritesNotes() {
		return false, nil
	}
	r.lastNote = time.Now()
	_, err = r.source.Now(ctx)
	return true, err
}
