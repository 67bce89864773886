package state

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
)

// Slots is the most lanes or sweep workers that this release runs at once. The format allows any number.
const Slots = pace.Widest

// SchemaWorkers is how many collections are changed at once outside transactions, of which a server does little side by side.
const SchemaWorkers = 8

// PerCommit is how many collections or tasks one commit should store, so that a large catalog fits in transactions.
const PerCommit = 1000

// conflictTimeout is how long a transaction is tried again before the holder starts over from its checkpoint.
const conflictTimeout = time.Second

// Writer is the holder's access to the store, with working copies that its commits keep current.
// After any error they may be wrong: the holder must Fence and Load again.
type Writer struct {
	Store
	Held *lease.Held

	// Of the Checkpoint's totals, only the target's copy is current.
	Checkpoint *Checkpoint
	Catalog    *catalog.Catalog
	Tasks      *Tasks

	slots int
}

// Hold returns the writer for one term of the lease. Each slot costs a fence a write, and to add some later costs round trips.
func (s Store) Hold(held *lease.Held) *Writer {
	if s.target.Info().Distant() {
		return &Writer{Store: s, Held: held, slots: Slots}
	}
	return &Writer{Store: s, Held: held, slots: SchemaWorkers}
}

// Fenced is how many slots the holder has.
func (w *Writer) Fenced() int { return w.slots }

// EnsureSlots fences again if there are fewer than count. No commit may be under way.
func (w *Writer) EnsureSlots(ctx context.Context, count int) error {
	if count <= w.slots {
		return nil
	}
	w.slots = max(count, Slots)
	return w.Held.Fence(ctx, w.slots)
}

// Fence settles all earlier transactions, and returns the desired state. It migrates the state of an earlier release.
func (w *Writer) Fence(ctx context.Context) (Replication, error) {
	r, _, err := w.FenceAndRead(ctx)
	return r, err
}

// FenceAndRead is Fence, with the checkpoint in the same round trip.
func (w *Writer) FenceAndRead(ctx context.Context) (Replication, Progress, error) {
	if err := w.Held.Fence(ctx, w.slots); err != nil {
		return Replication{}, Progress{}, err
	}
	r, progress, err := w.ReadBoth(ctx)
	if err != nil || r.Format == Format {
		return r, progress, err
	}
	if err := w.migrate(ctx); err != nil {
		return r, progress, fmt.Errorf("migrate the target's state to format %d: %w", Format, err)
	}
	return w.ReadBoth(ctx)
}

// Load reads the working copies, the catalog into one that is empty.
func (w *Writer) Load(ctx context.Context, known *catalog.Catalog) error {
	w.Catalog = known
	group, loading := errgroup.WithContext(ctx)
	group.Go(func() (err error) { w.Checkpoint, err = w.loadCheckpoint(loading); return err })
	group.Go(func() (err error) { w.Tasks, err = w.loadTasks(loading); return err })
	group.Go(func() error { return w.LoadCatalog(loading, known) })
	if err := group.Wait(); err != nil {
		return err
	}
	// A predecessor may have had more lanes, and its last batch must be finished as it was divided.
	return w.EnsureSlots(ctx, len(w.Checkpoint.Lanes.At))
}

// Prepare creates the collections that commits write, which a transaction cannot always do.
func (w *Writer) Prepare(ctx context.Context) error {
	return w.target.Ensure(ctx, w.database(), catalogStore, taskStore)
}

// Commit makes a change on a slot, and in the working copies. Calls on one slot must not overlap.
func (w *Writer) Commit(ctx context.Context, slot int, c Commit) error {
	return w.commit(ctx, slot, c.ownSlot(), c)
}

// CommitControl is Commit on the control slot, and also stores the working copy's Control.
func (w *Writer) CommitControl(ctx context.Context, c Commit) error {
	update := c.ownSlot()
	if err := w.Checkpoint.setIn(update); err != nil {
		return err
	}
	return w.commit(ctx, lease.Control, update, c)
}

func (c Control) setIn(update lease.Update) error {
	encoded, err := bson.Marshal(c)
	if err != nil {
		return err
	}
	fields, err := bson.Raw(encoded).Elements()
	for _, field := range fields {
		update.Set[field.Key()] = field.Value()
	}
	return err
}

func (w *Writer) commit(ctx context.Context, slot int, update lease.Update, c Commit) error {
	if !w.Checkpoint.Milestones.Sealed {
		update.Now["writtenAt"] = bson.M{"$type": "timestamp"}
	} else if !c.Differs {
		delete(update.Now, "differedAt") // What a verify finds now may be the applications' own writes.
	}
	return w.transact(ctx, slot, update, c.Documents,
		batch{lease.SlotCollection, c.allSlots()}, w.editCatalog(c.Catalog), batch{taskStore, w.Tasks.edit(c.Tasks)}, c.Saving.batch(),
		usersBatch(c.Users))
}

// batch is some writes to one of the state's collections.
type batch struct {
	collection string
	writes     []mongo.WriteModel
}

// transact outlasts brief conflicts, such as with an index build or a chunk's move.
func (w *Writer) transact(ctx context.Context, slot int, update lease.Update, first func(context.Context) error, batches ...batch) error {
	batches = slices.DeleteFunc(batches, func(b batch) bool { return len(b.writes) == 0 })
	if first == nil && len(batches) == 0 {
		return w.Held.Commit(ctx, slot, update, nil)
	}
	gathered := w.gather(batches)
	if gathered != nil {
		batches = nil
	}
	writes := func(ctx context.Context) error {
		if first != nil {
			if err := first(ctx); err != nil {
				return err
			}
		}
		for _, b := range batches {
			if _, err := w.collection(b.collection).BulkWrite(ctx, b.writes); err != nil {
				return fmt.Errorf("write the target's %s: %w", b.collection, err)
			}
		}
		return nil
	}
	pause := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, MaxInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := w.Held.Commit(ctx, slot, update, writes, gathered...)
		if err != nil && !cluster.Conflict(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(conflictTimeout))
	return backoff.LastError(err)
}

// gather returns nil unless the batches should travel with the slot's update. Many might not fit in one command.
func (w *Writer) gather(batches []batch) (gathered []lease.Write) {
	const mostGathered = 128
	for _, b := range batches {
		for _, model := range b.writes {
			gathered = append(gathered, lease.Write{Collection: b.collection, Model: model})
		}
	}
	if !w.target.Info().GathersWrites() || len(gathered) > mostGathered {
		return nil
	}
	return gathered
}

// Amend is Store.Amend in a fenced transaction.
func (w *Writer) Amend(ctx context.Context, edit func(*Replication) error) (entered State, err error) {
	err = w.transact(ctx, lease.Control, lease.Update{}, func(ctx context.Context) (err error) {
		entered, err = w.Store.Amend(ctx, edit)
		return err
	})
	return entered, err
}

// CountSaved adds to the documents saved. It belongs in the Documents of a commit on that slot.
func (w *Writer) CountSaved(ctx context.Context, slot, count int) error {
	c := Commit{Counts: Counts{SavedDocuments: int64(count)}}
	_, err := w.collection(lease.SlotCollection).UpdateByID(ctx, lease.SlotID(slot), c.ownSlot())
	return err
}

// Forget removes all that a replication has stored, and any other program's checkpoints. Only which collections and users it made is kept.
func (w *Writer) Forget(ctx context.Context, earlier []Past) error {
	owners, err := w.readOwn(ctx, earlier)
	if err != nil && !Unreadable(err) {
		return err
	}
	if err := w.target.Ensure(ctx, w.database(), catalogStore, taskStore, savingStore, copiesStore, usersStore); err != nil {
		return err
	}
	all := []mongo.WriteModel{mongo.NewDeleteManyModel().SetFilter(bson.M{})}
	promotedUsers := batch{collection: usersStore}
	if len(earlier) > 0 && earlier[len(earlier)-1].Promoted {
		promotedUsers.writes = all // They are the target's own now.
	}
	return w.transact(ctx, lease.Control, lease.Update{}, nil,
		batch{catalogStore, all}, batch{taskStore, all}, batch{savingStore, all}, owners.batch(), promotedUsers,
		batch{lease.SlotCollection, []mongo.WriteModel{
			mongo.NewDeleteManyModel().SetFilter(bson.M{"_id": bson.M{"$gt": bson.MinKey{}, "$not": bson.Regex{Pattern: `^(control|slot-\d+)$`}}}),
			mongo.NewUpdateManyModel().SetFilter(bson.M{}).SetUpdate(bson.A{bson.M{"$project": bson.M{"term": 1, "session": 1, "commits": 1}}}),
		}})
}
