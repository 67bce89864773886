package lease

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

const (
	// Control is the slot that every holder has. The others are numbered from zero.
	Control = -1
	// SlotCollection holds a document for each slot. Callers keep their own fields in them.
	SlotCollection = "checkpoints"

	killInterval      = 100 * time.Millisecond
	complaintInterval = 2 * time.Second
)

// SlotID is the _id of a slot's document.
func SlotID(n int) string {
	if n == Control {
		return "control"
	}
	return "slot-" + strconv.Itoa(n)
}

// SlotNumber is the inverse of SlotID. It says whether id is a slot's at all.
func SlotNumber(id string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(id, "slot-"))
	if err != nil || n < 0 {
		n = Control
	}
	return n, SlotID(n) == id
}

type slot struct {
	Term    int64    `bson:"term"`
	Session bson.Raw `bson:"session"`
}

func (e *Election) readSlots(ctx context.Context) ([]slot, error) {
	return aggregate[slot](ctx, e.db.Collection(SlotCollection), bson.M{"$project": bson.M{"term": 1, "session": 1}})
}

// Fence settles every earlier transaction, this holder's own included: when it returns, each has either
// committed to a majority or never will. The holder then has Control and count more slots. No Commit may run beside it.
func (h *Held) Fence(ctx context.Context, count int) error {
	// Sessions are never ended: the driver would lend them to other work, which a successor would then kill.
	h.sessions = make(map[int]*mongo.Session, count+1)
	for n := Control; n < count; n++ {
		session, err := h.election.db.Client().StartSession()
		if err != nil {
			return fmt.Errorf("fence: %w", err)
		}
		h.sessions[n] = session
	}
	if err := h.stampAgainstResistance(ctx); err != nil {
		return fmt.Errorf("fence: %w", err)
	}
	return nil
}

// stampAgainstResistance kills again for as long as the stamp is kept waiting, since a killed
// session can open a new transaction. The stamp itself has no time limit: a majority may be slow.
func (h *Held) stampAgainstResistance(ctx context.Context) error {
	started := time.Now()
	if err := h.killPredecessors(ctx); err != nil {
		return err
	}
	interval := max(killInterval, 3*max(h.taking, time.Since(started))) // A distant stamp takes round trips even when nothing resists it.
	ctx, cancel := context.WithCancel(ctx)
	stamped := make(chan error, 1)
	var stamping sync.WaitGroup
	stamping.Go(func() { stamped <- h.stamp(ctx) })
	defer stamping.Wait()
	defer cancel()
	for complaints := time.Tick(complaintInterval); ; {
		select {
		case err := <-stamped:
			return err
		case <-complaints:
			h.election.Log.Warn("takeover is waiting for a majority, or for a predecessor's open transaction; "+
				"that can be ended only if all instances use one database user", "term", h.Term)
		case <-time.After(min(interval, complaintInterval/2)):
			if err := h.killPredecessors(ctx); err != nil {
				return err
			}
		}
	}
}

// killReleased does a Fence's first two round trips beside the one that takes a released lease. Its last holder has no more use
// for its sessions, and stamps no others. The channel brings the slots that are yet to be killed, or is closed after a failure.
func (e *Election) killReleased(ctx context.Context, seen reading) <-chan []slot {
	if seen.Unreleased {
		return nil
	}
	leftovers := make(chan []slot, 1)
	go func() {
		defer close(leftovers)
		released := slices.DeleteFunc(slices.Clone(seen.slots), func(s slot) bool { return s.Term > seen.Term })
		var killing errgroup.Group
		killing.Go(func() error { return e.kill(ctx, released) })
		if slots, err := e.readSlots(ctx); killing.Wait() == nil && err == nil {
			leftovers <- slices.DeleteFunc(slots, func(s slot) bool {
				return slices.ContainsFunc(released, func(killed slot) bool { return killed.Term == s.Term && bytes.Equal(killed.Session, s.Session) })
			})
		}
	}()
	return leftovers
}

func (h *Held) slotsToKill(ctx context.Context) ([]slot, error) {
	if leftovers := h.leftovers; leftovers != nil {
		h.leftovers = nil
		select {
		case slots, found := <-leftovers:
			if found {
				return slots, nil
			}
		case <-ctx.Done():
		}
	}
	return h.election.readSlots(ctx)
}

func (h *Held) killPredecessors(ctx context.Context) error {
	slots, err := h.slotsToKill(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(slots, func(s slot) bool { return s.Term > h.Term }) {
		return h.depose()
	}
	own := slices.Collect(maps.Values(h.sessions))
	return h.election.kill(ctx, slices.DeleteFunc(slots, func(s slot) bool {
		return slices.ContainsFunc(own, func(session *mongo.Session) bool { return bytes.Equal(session.ID(), s.Session) })
	}))
}

func (e *Election) kill(ctx context.Context, slots []slot) error {
	var sessions []bson.Raw
	for _, slot := range slots {
		if slot.Session != nil {
			sessions = append(sessions, slot.Session)
		}
	}
	if len(sessions) == 0 {
		return nil // An empty list would kill all of this user's sessions.
	}
	return e.db.Client().Database("admin").RunCommand(ctx, bson.D{{Key: "killSessions", Value: sessions}}).Err()
}

func (h *Held) stamp(ctx context.Context) error {
	var stamps []mongo.WriteModel
	var own []string
	// Control goes last. Otherwise a predecessor could stamp it, freeze, and make a new slot after this Fence, on which it could commit.
	for n := len(h.sessions) - 2; n >= Control; n-- {
		own = append(own, SlotID(n))
		// All are of one kind, or the driver would send two commands.
		stamps = append(stamps, mongo.NewUpdateManyModel().SetUpsert(true).
			SetFilter(bson.M{"_id": SlotID(n), "term": bson.M{"$lte": h.Term}}).
			SetUpdate(bson.M{"$set": bson.M{"term": h.Term, "session": h.sessions[n].ID()}}))
	}
	// A predecessor may have had more slots. Without a session, they take no commit.
	stamps = append(stamps, mongo.NewUpdateManyModel().
		SetFilter(bson.M{"_id": bson.M{"$nin": own}, "term": bson.M{"$lte": h.Term}, "session": bson.M{"$exists": true}}).
		SetUpdate(bson.M{"$set": bson.M{"term": h.Term}, "$unset": bson.M{"session": true}}))
	defer h.timeLatency()()
	for {
		_, err := h.election.db.Collection(SlotCollection).BulkWrite(ctx, stamps)
		if !mongo.IsDuplicateKeyError(err) {
			return err
		}
		// Either a higher term is there, or a predecessor made the slot at this very moment.
		if err := h.killPredecessors(ctx); err != nil {
			return err
		}
	}
}
