package lease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

var (
	// ErrDeposed means that a higher term exists.
	ErrDeposed = errors.New("deposed by a higher term")
	// ErrDeadline means that the holder's time is up. The lease may still be its own.
	ErrDeadline = errors.New("the lease's deadline has passed")
)

// observationLasts lets parallel schema changes share one Check. It is about as long as a write is under way anyhow.
const observationLasts = 10 * time.Millisecond

// Held is one term of the lease.
type Held struct {
	Term int64

	election *Election
	ctx      context.Context
	end      context.CancelCauseFunc
	deadline *time.Timer
	// confirmed is when the request behind the latest confirmed expiry was sent.
	confirmed  atomic.Pointer[time.Time]
	lastCommit atomic.Pointer[time.Time]
	// observed is when the latest read that found this term was answered.
	observed  atomic.Pointer[time.Time]
	committed atomic.Bool
	latency   atomic.Int64
	sessions  map[int]*mongo.Session
	// taking is how long the lease took to write.
	taking time.Duration
	// leftovers is what killReleased has returned, until the first Fence takes it.
	leftovers <-chan []slot
}

func newHeld(e *Election, term int64, sent time.Time) *Held {
	h := &Held{Term: term, election: e, taking: time.Since(sent)}
	h.ctx, h.end = context.WithCancelCause(context.Background())
	h.deadline = time.AfterFunc(e.TTL, func() { h.end(ErrDeadline) })
	h.confirm(sent)
	h.lastCommit.Store(&sent)
	return h
}

func (h *Held) confirm(sent time.Time) {
	h.confirmed.Store(&sent)
	h.deadline.Reset(time.Until(sent.Add(h.election.TTL - h.election.Margin)))
}

// Context ends with ErrDeadline or ErrDeposed. It carries no deadline, from
// which the driver would derive maxTimeMS.
func (h *Held) Context() context.Context { return h.ctx }

func (h *Held) depose() error {
	h.election.deposed.Store(true)
	h.end(ErrDeposed)
	return ErrDeposed
}

// Check asks the server whether the lease is still this term's. It is the
// guard before a write that cannot go through Commit.
func (h *Held) Check(ctx context.Context) error {
	if seen := h.observed.Load(); seen == nil || time.Since(*seen) > observationLasts {
		if _, err := h.Observe(ctx); err != nil {
			return err
		}
	}
	// The answer may have waited in a buffer while this process was frozen.
	if h.MayHaveExpired() {
		return ErrDeadline
	}
	return nil
}

// MayHaveExpired goes by this process's clock alone. While it is false, the lease can only have been seized.
func (h *Held) MayHaveExpired() bool { return time.Since(*h.confirmed.Load()) >= h.election.TTL }

// Observe reads the lease, and ends the context if it has passed to another.
func (h *Held) Observe(ctx context.Context) (State, error) {
	state, err := h.election.Read(ctx)
	if err == nil && state.Term > h.Term {
		err = h.depose()
	} else if err == nil {
		h.observed.Store(new(time.Now()))
	}
	return state, err
}

// KeepRenewing renews until ctx ends or the lease does.
func (h *Held) KeepRenewing(ctx context.Context) {
	interval := h.election.TTL * 3 / 10
	retry := &backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, MaxInterval: interval / 4, Multiplier: 2, RandomizationFactor: 0.5,
	}
	for wait := interval; ; {
		select {
		case <-ctx.Done():
			return
		case <-h.ctx.Done():
			return
		case <-time.After(wait):
		}
		sent := time.Now()
		if err := h.renew(ctx, interval); err != nil {
			h.election.Log.Debug("renewal failed", "term", h.Term, "error", err)
			wait = retry.NextBackOff()
			continue
		}
		h.confirm(sent)
		retry.Reset()
		wait = interval - time.Since(sent)
	}
}

func (h *Held) renew(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	matched, err := h.update(ctx, bson.M{"expiresAt": h.election.expiry()})
	if err != nil || matched {
		return err
	}
	return h.depose()
}

// update matches nothing after the release, so that a late renewal cannot undo it.
func (h *Held) update(ctx context.Context, fields bson.M) (matched bool, err error) {
	filter := inTerm(h.Term)
	filter["unreleased"] = true
	result, err := h.election.leases().UpdateOne(ctx, filter, bson.A{bson.M{"$set": fields}})
	if err != nil {
		return false, err
	}
	return result.MatchedCount == 1, nil
}

// Announce tells those who watch the history that a handover is coming.
func (h *Held) Announce(reason string) { h.election.Note("handover", h.Term, reason) }

// Release frees the lease at once. It returns ErrDeposed if it was another's by then. The history hears of it in the background.
func (h *Held) Release(ctx context.Context) error {
	h.deadline.Stop()
	h.end(context.Canceled)
	released, err := h.update(ctx, bson.M{
		"expiresAt": "$$NOW", "unreleased": false, "transitions": plus("$transitions", bson.M{"$toLong": 1}),
	})
	if err != nil {
		return fmt.Errorf("release the lease: %w", err)
	}
	kind := "released"
	if !released {
		kind, err = "deposed", h.depose()
	}
	h.election.Note(kind, h.Term, "")
	return err
}
