package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

const (
	defaultTTL    = 10 * time.Second
	shortestTTL   = time.Second
	defaultMargin = 300 * time.Millisecond
	leaseID       = "lease"
)

// ErrHeld means that another instance holds a live lease.
var ErrHeld = errors.New("another instance holds the lease")

// Candidate is a process that may hold the lease. It outlives any one connection.
type Candidate struct {
	ID   string
	Host string
	Port int
	TTL  time.Duration
	// Margin is the end of the TTL in which no new work starts.
	Margin time.Duration
	Log    *slog.Logger

	// process tells this candidate from an earlier one with the same ID.
	process string
	// deposed stops two live processes with one ID from deposing each other for ever.
	deposed   atomic.Bool
	seenLease atomic.Bool
}

// NewCandidate fills in the defaults and checks the durations against each other.
func NewCandidate(id, host string, port int, ttl, margin time.Duration, log *slog.Logger) (*Candidate, error) {
	if ttl == 0 {
		ttl = defaultTTL
	}
	if margin == 0 {
		margin = max(ttl/10, defaultMargin)
	}
	if ttl < shortestTTL {
		return nil, fmt.Errorf("the lease TTL is %s; it must be at least %s", ttl, shortestTTL)
	}
	if margin < 0 || margin > ttl/2 {
		return nil, fmt.Errorf("the lease margin is %s; it must be between 0 and half the TTL (%s)", margin, ttl/2)
	}
	process := rand.Text()
	if id == "" {
		id = host + "-" + process[:8]
	}
	return &Candidate{ID: id, Host: host, Port: port, TTL: ttl, Margin: margin, Log: log, process: process}, nil
}

// Election is a candidate's view of the lease in one database.
type Election struct {
	*Candidate
	db    *mongo.Database
	notes notes
	// ahead brings a free lease that ReadAhead has found, or is closed.
	ahead atomic.Pointer[chan reading]
}

// In returns the election held in db, whose write concern must be majority.
func (c *Candidate) In(db *mongo.Database) *Election { return &Election{Candidate: c, db: db} }

// State is the lease document.
type State struct {
	Term       int64     `bson:"term"`
	InstanceID string    `bson:"instanceId"`
	Process    string    `bson:"process"`
	ExpiresAt  time.Time `bson:"expiresAt"`
	// Unreleased stays set when a holder dies.
	Unreleased bool `bson:"unreleased"`
	// Failover says that this term began by taking an unreleased lease.
	Failover bool `bson:"failover"`
	// StepDown is a request to the holder of this term.
	StepDown    bool  `bson:"stepDown"`
	Transitions int64 `bson:"transitions"`
	Failovers   int64 `bson:"failovers"`
	// Live is by the server's clock, as of the read.
	Live bool `bson:"live"`
}

func (e *Election) leases() *mongo.Collection { return e.db.Collection("lease") }

func isLive() bson.M { return bson.M{"$gt": bson.A{"$expiresAt", "$$NOW"}} }

func inTerm(term int64) bson.M { return bson.M{"_id": leaseID, "term": term} }

func plus(field string, n bson.M) bson.M {
	return bson.M{"$add": bson.A{bson.M{"$ifNull": bson.A{field, int64(0)}}, n}}
}

func (e *Election) expiry() bson.M { return bson.M{"$add": bson.A{"$$NOW", e.TTL.Milliseconds()}} }

// Read returns the lease. Its zero value means that nobody has ever held it.
func (e *Election) Read(ctx context.Context) (State, error) {
	states, err := aggregate[State](ctx, e.leases(),
		bson.M{"$match": bson.M{"_id": leaseID}}, bson.M{"$set": bson.M{"live": isLive()}})
	if err != nil || len(states) == 0 {
		return State{}, err
	}
	return states[0], nil
}

// Took says that this very process took the lease that was read.
func (e *Election) Took(state State) bool { return state.Process == e.process }

// ReadAhead begins the read that the next Acquire needs, so that it shares a round trip with the caller's other questions.
func (e *Election) ReadAhead(ctx context.Context) {
	ahead := make(chan reading, 1)
	e.ahead.Store(&ahead)
	go func() {
		defer close(ahead)
		if seen, err := e.readToTake(ctx); err == nil && !seen.Live {
			ahead <- seen
		}
	}()
}

// Acquire takes the lease if it is free or bears this candidate's ID, and otherwise returns ErrHeld.
func (e *Election) Acquire(ctx context.Context) (*Held, error) {
	// What was read ahead may be out of date. Then the lease does not match, and only a new read says that it is held.
	if seen, ready := e.takeReadAhead(); ready {
		if held, err := e.acquire(ctx, seen); !errors.Is(err, ErrHeld) {
			return held, err
		}
	}
	seen, err := e.readToTake(ctx)
	if err != nil {
		return nil, err
	}
	return e.acquire(ctx, seen)
}

func (e *Election) takeReadAhead() (seen reading, ready bool) {
	if ahead := e.ahead.Swap(nil); ahead != nil {
		seen, ready = <-*ahead
	}
	return seen, ready && time.Since(seen.at) < e.TTL
}

func (e *Election) acquire(ctx context.Context, seen reading) (*Held, error) {
	mine := e.Took(seen.State) || seen.InstanceID == e.ID && !e.deposed.Load()
	if seen.Live && !mine {
		return nil, ErrHeld
	}
	filter := inTerm(seen.Term)
	if !mine {
		filter["$expr"] = bson.M{"$not": isLive()}
	}
	return e.take(ctx, filter, seen)
}

// Seize takes the lease even from a live holder.
func (e *Election) Seize(ctx context.Context) (*Held, error) {
	seen, err := e.readToTake(ctx)
	if err != nil {
		return nil, err
	}
	return e.take(ctx, bson.M{"_id": leaseID}, seen)
}

// reading is the lease as a candidate found it.
type reading struct {
	State
	// slots are read unless this candidate has seen a lease before. They may be a moment older or newer than the lease.
	slots []slot
	at    time.Time
}

// floor is where a new lease starts from, so that the term rises even if someone deleted the lease.
func (r reading) floor() (term int64) {
	for _, slot := range r.slots {
		term = max(term, slot.Term)
	}
	return term
}

func (e *Election) readToTake(ctx context.Context) (seen reading, err error) {
	seen.at = time.Now()
	var asking errgroup.Group
	asksSlots := !e.seenLease.Load()
	if asksSlots {
		asking.Go(func() (err error) { seen.slots, err = e.readSlots(ctx); return err })
	}
	seen.State, err = e.Read(ctx)
	if err := cmp.Or(err, asking.Wait()); err != nil {
		return seen, err
	}
	if e.seenLease.Store(seen.Term > 0); seen.Term == 0 && !asksSlots {
		return e.readToTake(ctx)
	}
	return seen, nil
}

func (e *Election) take(ctx context.Context, filter bson.M, seen reading) (*Held, error) {
	killing, stopKilling := context.WithCancel(context.Background())
	leftovers := e.killReleased(killing, seen)
	held, err := e.raiseTerm(ctx, filter, seen)
	// A holder in between has sessions of its own.
	if err != nil || held.Term != seen.Term+1 {
		stopKilling()
		return held, err
	}
	held.leftovers = leftovers
	context.AfterFunc(held.ctx, stopKilling)
	return held, nil
}

func (e *Election) raiseTerm(ctx context.Context, filter bson.M, seen reading) (*Held, error) {
	// If another has made the lease meanwhile, the upsert meets its _id.
	if _, conditional := filter["term"]; conditional && seen.Term == 0 {
		filter = bson.M{"_id": leaseID, "process": bson.M{"$exists": false}}
	}
	failover := bson.M{"$and": bson.A{"$unreleased", bson.M{"$ne": bson.A{"$process", e.process}}}}
	update := bson.A{bson.M{"$set": bson.M{
		"term":         bson.M{"$add": bson.A{bson.M{"$max": bson.A{"$term", seen.floor()}}, int64(1)}},
		"instanceId":   bson.M{"$literal": e.ID},
		"process":      e.process,
		"electionDate": "$$NOW",
		"expiresAt":    e.expiry(),
		"unreleased":   true,
		"stepDown":     false,
		"failover":     failover,
		"failovers":    plus("$failovers", bson.M{"$toLong": failover}),
		"transitions":  plus("$transitions", bson.M{"$cond": bson.A{"$unreleased", 2, 1}}),
	}}}
	sent := time.Now()
	var state State
	err := e.leases().FindOneAndUpdate(ctx, filter, update,
		options.FindOneAndUpdate().SetReturnDocument(options.After).SetUpsert(seen.Term == 0)).Decode(&state)
	if errors.Is(err, mongo.ErrNoDocuments) || mongo.IsDuplicateKeyError(err) {
		return nil, ErrHeld
	}
	if err != nil {
		return nil, fmt.Errorf("acquire the lease: %w", err)
	}
	held := newHeld(e, state.Term, sent)
	if state.Failover {
		e.Note("failover", held.Term, "from "+seen.InstanceID)
	} else {
		e.Note("acquired", held.Term, "")
	}
	return held, nil
}

// AskToStepDown asks the holder of term to hand over.
func (e *Election) AskToStepDown(ctx context.Context, term int64) error {
	_, err := e.leases().UpdateOne(ctx, inTerm(term), bson.M{"$set": bson.M{"stepDown": true}})
	return err
}

func aggregate[T State | Member | Host | Event | slot](ctx context.Context, from *mongo.Collection, stages ...bson.M) ([]T, error) {
	var results []T
	cursor, err := from.Aggregate(ctx, stages)
	if err == nil {
		err = cursor.All(ctx, &results)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's %s: %w", from.Name(), err)
	}
	return results, nil
}

// Indexed lets a filter that does not name the _id run on a server with notablescan.
func Indexed(filter bson.M) bson.M {
	if len(filter) > 0 {
		filter["_id"] = bson.M{"$gt": bson.MinKey{}}
	}
	return filter
}
