// Package sweep walks collections by _id range, to clone, verify or repair them.
//
// It runs only while the stream stands still at a cluster time T, and reads the
// source at T. So whatever the stream has written to a range is as the source's
// snapshot has it, and a later event never meets a newer document.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
)

const (
	workers          = checkpoint.MostLanes
	describedPerStep = 32
	// A schema change puts a read off once or twice. So many times, it is more likely the source's settings.
	putOffsPerWarning = 20
)

// ErrVerify marks the errors of a verify, which need not stop the replication.
var ErrVerify = errors.New("verify")

// Sweeper carries out tasks. After an error, its catalog and tasks must be loaded again.
type Sweeper struct {
	Catalog   *catalog.Catalog
	Tasks     *Tasks
	Held      *lease.Held
	Pace      *apply.Pace
	Log       *slog.Logger
	Displaced *displaced.Store
	// Final says that the stream has ended: both sides are read as they are now.
	Final bool
	// Copied counts the documents cloned.
	Copied *atomic.Int64
	// Unsettled is the checkpoint's, and is raised along with it.
	Unsettled atomic.Pointer[bson.Timestamp]
}

// pass is one run of the sweeper at one cluster time.
type pass struct {
	*Sweeper
	source, target *cluster.Cluster
	at             bson.Timestamp
	started        time.Time
	// previewing says that the stream does not stand still, and that no step commits.
	previewing bool
	// pause ends when no more work should start.
	pause  context.Context
	group  *errgroup.Group
	slots  chan int
	memory *semaphore.Weighted
	// walkers is how many large collections or ranges are worked on at once. Fewer take larger steps.
	walkers int
	steps   atomic.Int64
	// unfinished counts the tasks that are being walked, or that wait for their turn.
	unfinished atomic.Int64

	// moved are the collections that a sharded source no longer has under the UUID that it last showed.
	moved []*catalog.Collection
	mutex sync.Mutex
}

// Run works at the cluster time at, until pause ends or nothing more can be done at that time.
// It says whether it got anywhere.
func (s *Sweeper) Run(ctx, pause context.Context, at bson.Timestamp) (bool, error) {
	pause, stop := context.WithCancel(pause)
	defer stop()
	p := &pass{
		Sweeper: s, source: s.Catalog.Source, target: s.Catalog.Target, at: at, started: time.Now(), pause: pause,
		slots: make(chan int, workers), memory: semaphore.NewWeighted(int64(s.Pace.Bytes())),
	}
	if p.walkers = workers; !p.source.Info().Distant() {
		p.walkers = min(workers, p.target.Transactions(ctx))
	}
	for slot := range workers {
		p.slots <- slot
	}
	undescribed, goneHandled := map[*catalog.Collection]bool{}, map[*catalog.Collection]bool{}
	var ready []*Task
	small := map[Action][]*Task{}
	for _, task := range s.Tasks.all() {
		collection := s.Catalog.Get(task.Collection)
		switch {
		case task.Action == Verify && s.Tasks.Writing(task.Collection):
		case !collection.Described:
			undescribed[collection] = true
		case !s.Final && collection.SettlesAt.After(at), goneHandled[collection]:
		case p.isSmall(task, collection):
			small[task.Action] = append(small[task.Action], task)
		default:
			goneHandled[collection] = collection.Gone
			ready = append(ready, task)
		}
	}
	// The largest go first, so that the small ones fill the gaps at the end.
	slices.SortFunc(ready, func(a, b *Task) int {
		return cmp.Or(cmp.Compare(s.Catalog.Get(b.Collection).Size, s.Catalog.Get(a.Collection).Size), cmp.Compare(a.ID, b.ID))
	})
	p.group, ctx = errgroup.WithContext(ctx)
	context.AfterFunc(ctx, stop)
	for some := range slices.Chunk(slices.Collect(maps.Keys(undescribed)), min(describedPerStep, 1+len(undescribed)/workers)) {
		p.start(func(slot int) error { return p.describe(ctx, slot, some) })
	}
	p.unfinished.Add(int64(len(ready)))
	p.startTasks(ctx, ready)
	for _, action := range []Action{Clone, Repair, Verify} {
		p.startBundles(ctx, small[action])
	}
	err := p.group.Wait()
	for _, collection := range p.moved {
		collection.Described = false
	}
	return p.steps.Load() > 0, err
}

// start waits for a free slot, and runs job on it unless the pass is over by then.
func (p *pass) start(job func(slot int) error) {
	select {
	case <-p.pause.Done():
	case slot := <-p.slots:
		p.group.Go(func() error {
			defer func() { p.slots <- slot }()
			if p.pause.Err() != nil {
				return nil
			}
			return job(slot)
		})
	}
}

func (p *pass) startTasks(ctx context.Context, tasks []*Task) {
	for _, task := range tasks {
		p.start(func(slot int) error {
			defer p.unfinished.Add(-1)
			return p.work(ctx, slot, task)
		})
	}
}

// startSoon is for a worker, which must not wait for a slot while it holds one.
func (p *pass) startSoon(ctx context.Context, tasks []*Task) {
	p.unfinished.Add(int64(len(tasks)))
	p.group.Go(func() error {
		p.startTasks(ctx, tasks)
		return nil
	})
}

func (p *pass) commit(ctx context.Context, slot int, update lease.Update, writes func(context.Context) error) error {
	p.steps.Add(1)
	return p.Held.Commit(ctx, slot, update, writes)
}

// commitStep is commit for documents. Its writes may run more than once.
func (p *pass) commitStep(ctx context.Context, slot int, action Action, tally *checkpoint.Tally, unsettled bson.Timestamp,
	writes func(context.Context) error,
) error {
	p.steps.Add(1)
	err := apply.Commit(ctx, p.Held, slot, p.record(action, tally, unsettled), writes)
	if err == nil && action == Clone {
		p.Copied.Add(tally.Documents)
	}
	return err
}

func (p *pass) describe(ctx context.Context, slot int, collections []*catalog.Collection) error {
	for _, collection := range collections {
		if err := p.Catalog.Describe(ctx, collection); err != nil {
			return err
		}
	}
	if !p.Final {
		now, err := p.source.Settle(ctx)
		if err != nil {
			return err
		}
		for _, collection := range collections {
			collection.SettlesAt = now
		}
	}
	return p.save(ctx, slot, collections...)
}

func (p *pass) save(ctx context.Context, slot int, collections ...*catalog.Collection) error {
	return p.commit(ctx, slot, lease.Update{}, func(ctx context.Context) error {
		return p.Catalog.Save(ctx, catalog.Edit{Changed: collections})
	})
}

func (p *pass) work(ctx context.Context, slot int, task *Task) error {
	return p.attempt(ctx, slot, task, func(ctx context.Context, collection *catalog.Collection) error {
		return p.workOn(ctx, slot, task, collection)
	})
}

// attempt runs a job for a task, and leaves the task for another pass if the job needs a later time.
func (p *pass) attempt(ctx context.Context, slot int, task *Task, job func(context.Context, *catalog.Collection) error) error {
	collection := p.Catalog.Get(task.Collection)
	err := job(lease.OnSlot(ctx, slot), collection)
	if later, ok := err.(needsLaterTime); ok { //nolint:errorlint // Only an unwrapped one is known to have written nothing.
		level := slog.LevelDebug
		if task.putOff++; task.putOff%putOffsPerWarning == 0 {
			level = slog.LevelWarn
		}
		p.Log.Log(ctx, level, "will read again at a later time", "namespace", collection.String(), "reason", later.error, "tries", task.putOff)
		if p.source.Info().Sharded && cluster.HasCode(later.error, cluster.CollectionUUIDMismatch) {
			p.mutex.Lock()
			defer p.mutex.Unlock()
			p.moved = append(p.moved, collection)
		}
		return nil
	}
	if err != nil {
		return failed(task.Action, collection, err)
	}
	return nil
}

func failed(action Action, collection *catalog.Collection, err error) error {
	if action == Verify {
		return fmt.Errorf("%w %s: %w", ErrVerify, collection.Visible(), err)
	}
	return fmt.Errorf("%s %s: %w", action, collection.Visible(), err)
}

func (p *pass) workOn(ctx context.Context, slot int, task *Task, collection *catalog.Collection) error {
	if !task.Planned || collection.Gone {
		ranges, err := p.plan(ctx, slot, task, collection)
		if err != nil || len(ranges) == 0 {
			return err
		}
		task = ranges[0]
		p.startSoon(ctx, ranges[1:])
	}
	// Fewer workers run on large documents: two on the largest, and one if the target has found that too much.
	share := min(p.share(), max(p.bundleBytes(), int(collection.Size)))
	weight := int64(max(share, min(p.Pace.Bytes(), int(collection.Size/max(1, collection.Count)/2))))
	if p.memory.Acquire(p.pause, weight) != nil {
		return nil //nolint:nilerr // The pass is over.
	}
	defer p.memory.Release(weight)
	if collection.Capped() && task.Action == Clone {
		return p.cloneCapped(ctx, slot, task, collection)
	}
	return p.walk(ctx, slot, task, collection)
}

// share is the most that a walker has in a transaction, but for one larger document.
func (p *pass) share() int { return p.Pace.Bytes() / p.walkers }

// stepBytes is less than the share, because replies are sized by a guess. It is larger where
// a commit takes long, or two phases, and smaller elsewhere, for a quick handover.
func (p *pass) stepBytes() int {
	if target := p.target.Info(); target.Distant() || target.Sharded {
		return p.share() * 3 / 4
	}
	return p.share() / 2
}

// documentsIn guesses how many documents make a step of so many bytes.
func (p *pass) documentsIn(bytes int, collection *catalog.Collection) int {
	const unknownSize = 4 << 10
	size := unknownSize
	if collection.Count > 0 {
		size = max(1, int(collection.Size/collection.Count))
	}
	return max(1, min(p.Pace.Documents(), bytes/size))
}

// needsLaterTime is a read of the source that cannot be served at this cluster time,
// mostly because of a schema change that the stream has yet to bring.
type needsLaterTime struct{ error }

func fromSource(err error) error {
	if cluster.HasCode(err, cluster.SnapshotTooOld, cluster.SnapshotUnavailable, cluster.StaleChunkHistory,
		cluster.MigrationConflict, cluster.CollectionUUIDMismatch, cluster.QueryPlanKilled, cluster.NamespaceNotFound,
		cluster.CappedPositionLost, cluster.KeyNotFound, cluster.NotOnViews) {
		return needsLaterTime{err}
	}
	return err
}

// record is the checkpoint's share of a step.
func (p *pass) record(action Action, tally *checkpoint.Tally, unsettled bson.Timestamp) lease.Update {
	var update lease.Update
	switch action {
	case Clone:
		update.Inc = bson.M{"counts.copiedDocuments": tally.Documents, "counts.copiedBytes": tally.Bytes}
		if tally.Reordered {
			checkpoint.NoteDifference(&update)
		}
	case Verify:
		return tally.Update(checkpoint.VerifiedField)
	case Repair:
		update = tally.Update(checkpoint.RepairedField)
	}
	if unsettled.After(p.at) {
		update.Max = bson.M{"unsettled": unsettled}
		for old := p.Unsettled.Load(); unsettled.After(*old) && !p.Unsettled.CompareAndSwap(old, &unsettled); {
			old = p.Unsettled.Load()
		}
	}
	return update
}
