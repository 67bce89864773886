package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

const abortTimeout = 250 * time.Millisecond

// Update is a change to the caller's fields in a slot.
type Update struct {
	Set  bson.M `bson:"$set,omitempty"`
	Inc  bson.M `bson:"$inc,omitempty"`
	Max  bson.M `bson:"$max,omitempty"`
	Push bson.M `bson:"$push,omitempty"`
	// Now names fields that take the server's time.
	Now bson.M `bson:"$currentDate,omitempty"`
}

// Commit applies update to slot n, and runs writes if it is not nil, in one
// transaction that commits only in this term. After an error the outcome is
// unknown until the next Fence. Calls on one slot must not overlap.
//
// gathered, which takes MongoDB 8.0, goes before writes, and in one round trip with the slot's update.
func (h *Held) Commit(ctx context.Context, n int, update Update, writes func(context.Context) error, gathered ...Write) error {
	session := h.sessions[n]
	inSession := mongo.NewSessionContext(ctx, session)
	var err error
	if writes == nil {
		defer h.timeLatency()()
		err = h.writeSlot(inSession, n, update)
	} else {
		err = h.transact(inSession, n, update, writes, gathered)
	}
	if err == nil {
		now := time.Now()
		h.lastCommit.Store(&now)
		h.committed.Store(true)
	}
	return err
}

func (h *Held) transact(ctx context.Context, n int, update Update, writes func(context.Context) error, gathered []Write) error {
	session := h.sessions[n]
	err := session.StartTransaction(options.Transaction().
		SetReadConcern(readconcern.Local()).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return err
	}
	if err = h.writeSlot(ctx, n, update, gathered...); err == nil {
		err = writes(ctx)
	}
	if err != nil {
		// If this does not get through, the next Fence ends the transaction.
		abortCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		return errors.Join(err, session.AbortTransaction(abortCtx))
	}
	if err := session.CommitTransaction(ctx); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

func (h *Held) writeSlot(ctx context.Context, n int, update Update, gathered ...Write) error {
	// An update that changed nothing would take no lock, and so fence nothing.
	inc := bson.M{"commits": int64(1)}
	maps.Copy(inc, update.Inc)
	update.Inc = inc
	// The session defeats a write of this same term that the network delayed past the next Fence.
	fence := bson.M{"_id": SlotID(n), "term": h.Term, "session": h.sessions[n].ID()}
	matched, err := h.election.updateSlot(ctx, fence, update, gathered)
	if err != nil {
		return fmt.Errorf("write the checkpoint: %w", err)
	}
	if !matched {
		return h.depose()
	}
	return nil
}

// Idle is the time since the last successful Commit, or since the term began.
func (h *Held) Idle() time.Duration { return time.Since(*h.lastCommit.Load()) }

// Latency is how long the latest write took that had nothing but slots to write.
func (h *Held) Latency() time.Duration { return time.Duration(h.latency.Load()) }

func (h *Held) timeLatency() (stop func()) {
	started := time.Now()
	return func() { h.latency.Store(int64(time.Since(started))) }
}

// Committed says that a Commit has succeeded in this term.
func (h *Held) Committed() bool { return h.committed.Load() }

type slotKey struct{}

// OnSlot marks ctx as that of the work that has slot n to itself.
func OnSlot(ctx context.Context, n int) context.Context { return context.WithValue(ctx, slotKey{}, n) }

// SlotOf returns the slot that ctx is OnSlot, if it is.
func SlotOf(ctx context.Context) (n int, on bool) {
	n, on = ctx.Value(slotKey{}).(int)
	return n, on
}

// Killable is the context for a write that cannot go through Commit. If ctx is OnSlot, the
// next Fence kills the write, should the server still be at it after its client has given up.
func (h *Held) Killable(ctx context.Context) context.Context {
	if n, on := SlotOf(ctx); on && mongo.SessionFromContext(ctx) == nil {
		return mongo.NewSessionContext(ctx, h.sessions[n])
	}
	return ctx
}
