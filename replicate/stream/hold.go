package stream

import (
	"context"
	"sort"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/clock"
)

const heldWait = 100 * time.Millisecond

// Hold keeps events back by their time. The zero value keeps none.
type Hold struct {
	// Until is the last time that may pass, and Delay how old an event must be, by the source's clock.
	// With both, the delay ends when that clock reaches Until.
	Until bson.Timestamp
	Delay time.Duration
	// Begun overrides both: events up to it have been applied in part.
	Begun bson.Timestamp
}

// heldAt returns the last time that may pass, if the stream has been read beyond it.
func (s *Stream) heldAt(limit Limit) (until bson.Timestamp, holds bool) {
	if until = limit.Hold.Until; limit.Hold.Delay > 0 && !s.latest.received.IsZero() && (until.IsZero() || s.sourceTime().T < until.T) {
		until = clock.Ago(s.sourceTime(), limit.Hold.Delay)
	}
	if until.IsZero() {
		return until, false
	}
	mustInclude, _ := limit.MustInclude.Time() // It is zero without one.
	until = clock.Latest(clock.Latest(until, limit.Hold.Begun), clock.Latest(mustInclude, s.at.Through))
	if len(s.pending) > 0 && s.pending[len(s.pending)-1].Time.After(until) {
		return until, true
	}
	return until, s.latest.end != nil && s.latest.end.Covers(until)
}

// cutHeld returns a batch that ends at until or earlier.
func (s *Stream) cutHeld(ctx context.Context, until bson.Timestamp, limit Limit) Batch {
	allowed := sort.Search(len(s.pending), func(n int) bool { return s.pending[n].Time.After(until) })
	if allowed > 0 {
		limit.MustInclude = min(limit.MustInclude, s.pending[allowed-1].Token)
		count, _ := cutPoint(s.pending[:allowed], true, limit)
		return s.cut(count, nil, limit)
	}
	if s.at.Covers(until) {
		clock.Sleep(ctx, heldWait)
	}
	// No token names that time, so the reader resumes by the time.
	batch := s.cut(0, &Position{Token: s.at.Token, Through: until, BetweenTransactions: true}, limit)
	batch.Held = true
	return batch
}
