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
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/pace"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
)

const (
	describedPerStep = 32
	// A schema change puts a read off once or twice. More often, it is likely to be the source's settings.
	usualPutOffs      = 2
	putOffsPerWarning = 20
)

// ErrVerify marks the errors of a verify, which need not stop the replication.
var ErrVerify = errors.New("verify")

// Sweeper carries out tasks. After an error, its catalog and tasks must be loaded again.
type Sweeper struct {
	Catalog   *catalog.Catalog
	State     *state.Writer
	Schema    *schema.Editor
	Pace      *pace.Pace
	Activity  *activity.Monitor
	Log       *slog.Logger
	Displaced *displaced.Store
	// Final says that the stream has ended: both sides are read as they are now.
	Final bool
	// Copied counts the documents cloned.
	Copied *atomic.Int64
	// Compared counts the bytes that a verify has committed.
	Compared atomic.Int64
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
	pause context.Context
	stop  func()
	// planning counts the collections that are being split into ranges.
	planning int
	group    *errgroup.Group
	slots    chan int
	memory   *semaphore.Weighted
	// remote says that a link lies in the way, and largeSteps that it or a slow commit is worth them.
	remote, largeSteps bool
	// extraInFlight multiplies the bytes of the walkers' steps, beyond what the pace allows on a short link.
	extraInFlight int
	// bundlers is how many workers take small collections.
	bundlers int
	// walking counts the workers that are taking steps.
	walking, steps atomic.Int64
	// unfinished counts the tasks that are being walked, or that wait for their turn.
	unfinished atomic.Int64

	// moved are the collections that a sharded source no longer has under the UUID that it last showed.
	moved []*catalog.Collection
	// putOff is the latest read that keeps needing a later time.
	putOff   error
	stepTime time.Duration
	mutex    sync.Mutex
}

// Outcome says how a pass went.
type Outcome struct {
	Worked bool
	// PutOff describes a read that the source has refused at several times in a row.
	PutOff error
}

// Run works at the cluster time at, until pause ends or nothing more can be done at that time.
func (s *Sweeper) Run(ctx, pause context.Context, at bson.Timestamp) (Outcome, error) {
	return s.run(ctx, pause, at, (*pass).sweepAll)
}

// RunMarks is Run for just the documents that the stream has marked.
func (s *Sweeper) RunMarks(ctx, pause context.Context, at bson.Timestamp) (Outcome, error) {
	return s.run(ctx, pause, at, func(p *pass, ctx context.Context) error { return p.together(ctx, p.startMarks) })
}

func (s *Sweeper) run(ctx, pause context.Context, at bson.Timestamp, work func(*pass, context.Context) error) (Outcome, error) {
	pause, stop := context.WithCancel(pause)
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	p := &pass{
		Sweeper: s, source: s.Catalog.Source, target: s.Catalog.Target, at: at, started: time.Now(), pause: pause, stop: stop,
		memory: semaphore.NewWeighted(memoryUnits),
	}
	if err := p.hire(ctx); err != nil {
		return Outcome{}, err
	}
	defer p.target.ExpectTransactions(0)
	err := work(p, ctx)
	for _, collection := range p.moved {
		collection.Description = catalog.Outdated
	}
	return Outcome{Worked: p.steps.Load() > 0, PutOff: p.putOff}, err
}

func (p *pass) sweepAll(ctx context.Context) error {
	if err := p.together(ctx, p.startMarks); err != nil {
		return err
	}
	undescribed, goneHandled := map[*catalog.Collection]bool{}, map[*catalog.Collection]bool{}
	var ready, unplanned []*state.Task
	small := map[state.Action][]*state.Task{}
	for _, task := range p.State.Tasks.All() {
		collection := p.Catalog.Get(task.Collection)
		switch {
		case task.Action == state.Verify && p.State.Tasks.Writing(task.Collection):
		case collection.Description == catalog.Outdated:
			undescribed[collection] = true
		case !p.Final && collection.SettlesAt.After(p.at), goneHandled[collection], task.Mark && collection.Description != catalog.Gone:
		case p.isSmall(task, collection):
			small[task.Action] = append(small[task.Action], task)
		case task.Action == state.Clone && !task.Planned && collection.Description != catalog.Gone:
			unplanned = append(unplanned, task)
		default:
			goneHandled[collection] = collection.Description == catalog.Gone
			ready = append(ready, task)
		}
	}
	p.planning = len(unplanned)
	// Every collection is created before a large one is copied, so that what the target refuses shows in the first seconds.
	err := p.together(ctx, func(ctx context.Context) {
		for some := range slices.Chunk(slices.Collect(maps.Keys(undescribed)), min(describedPerStep, 1+len(undescribed)/p.bundlers)) {
			p.start(func(slot int) error { return p.describe(ctx, slot, some) })
		}
		for _, task := range unplanned {
			p.start(func(slot int) error { return p.planFirst(ctx, slot, task, &ready) })
		}
		p.startBundles(ctx, small[state.Clone])
	})
	// The largest go first, so that the small ones fill the gaps at the end.
	slices.SortFunc(ready, func(a, b *state.Task) int {
		return cmp.Or(cmp.Compare(p.Catalog.Get(b.Collection).Size, p.Catalog.Get(a.Collection).Size), cmp.Compare(a.ID, b.ID))
	})
	if err == nil {
		err = p.together(ctx, func(ctx context.Context) {
			p.unfinished.Add(int64(len(ready)))
			p.startTasks(ctx, ready)
			p.startBundles(ctx, small[state.Repair])
			p.startBundles(ctx, small[state.Verify])
		})
	}
	return err
}

// together waits for all the jobs that begin starts. The first error stops the pass.
func (p *pass) together(ctx context.Context, begin func(context.Context)) error {
	p.group, ctx = errgroup.WithContext(ctx)
	begin(ctx)
	return p.group.Wait()
}

// planFirst adds a task's ranges to those that are ready, and walks none.
func (p *pass) planFirst(ctx context.Context, slot int, task *state.Task, ready *[]*state.Task) error {
	return p.attempt(ctx, slot, task, func(ctx context.Context, collection *catalog.Collection) error {
		ranges, err := p.plan(ctx, slot, task, collection)
		p.mutex.Lock()
		defer p.mutex.Unlock()
		*ready = append(*ready, ranges...)
		return err
	})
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
			err := job(slot)
			if err != nil {
				p.stop()
			}
			return err
		})
	}
}

func (p *pass) startTasks(ctx context.Context, tasks []*state.Task) {
	for _, task := range tasks {
		p.start(func(slot int) error {
			defer p.unfinished.Add(-1)
			return p.work(ctx, slot, task)
		})
	}
}

// startSoon is for a worker, which must not wait for a slot while it holds one.
func (p *pass) startSoon(ctx context.Context, tasks []*state.Task) {
	p.unfinished.Add(int64(len(tasks)))
	p.group.Go(func() error {
		p.startTasks(ctx, tasks)
		return nil
	})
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

func (p *pass) work(ctx context.Context, slot int, task *state.Task) error {
	return p.attempt(ctx, slot, task, func(ctx context.Context, collection *catalog.Collection) error {
		return p.workOn(ctx, slot, task, collection)
	})
}

// attempt runs a job for a task, and leaves the task for another pass if the job needs a later time.
func (p *pass) attempt(ctx context.Context, slot int, task *state.Task, job func(context.Context, *catalog.Collection) error) error {
	collection := p.Catalog.Get(task.Collection)
	err := job(lease.OnSlot(ctx, slot), collection)
	if later, ok := err.(needsLaterTime); ok { //nolint:errorlint // Only an unwrapped one is known to have written nothing.
		level := slog.LevelDebug
		if task.PutOff++; task.PutOff%putOffsPerWarning == 0 {
			level = slog.LevelWarn
		}
		p.Log.Log(ctx, level, "will read again at a later time", "namespace", collection.String(), "reason", later.error, "tries", task.PutOff)
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if task.PutOff > usualPutOffs {
			p.putOff = failed(task.Action, collection, later.explained())
		}
		if !p.source.Info().KeepsUUIDs() && cluster.HasCode(later.error, cluster.CollectionUUIDMismatch) {
			p.moved = append(p.moved, collection)
		}
		return nil
	}
	if err != nil {
		return failed(task.Action, collection, err)
	}
	return nil
}

func failed(action state.Action, collection *catalog.Collection, err error) error {
	if action == state.Verify {
		return fmt.Errorf("%w %s: %w", ErrVerify, collection, err)
	}
	return catalog.Blame(string(action), collection.SourceName.Namespace, err)
}

func (p *pass) workOn(ctx context.Context, slot int, task *state.Task, collection *catalog.Collection) error {
	if !task.Planned || collection.Description == catalog.Gone {
		ranges, err := p.plan(ctx, slot, task, collection)
		if err != nil || len(ranges) == 0 {
			return err
		}
		task = ranges[0]
		p.startSoon(ctx, ranges[1:])
	}
	seat := seat{pass: p, collection: collection}
	if !seat.take() {
		return nil
	}
	defer seat.leave()
	if collection.Capped() && task.Action == state.Clone {
		return p.cloneCapped(ctx, slot, task, collection)
	}
	return p.walk(ctx, slot, task, &seat)
}

// needsLaterTime is a read of the source that cannot be served at this cluster time,
// mostly because of a schema change that the stream has yet to bring.
type needsLaterTime struct{ error }

func (n needsLaterTime) explained() error {
	if cluster.HasCode(n.error, cluster.SnapshotTooOld) {
		return errors.New("the source keeps no snapshot long enough to be read; raise its minSnapshotHistoryWindowInSeconds to the default of 300")
	}
	return errors.New(n.Error()) // None of these errors quotes a document, so the status may show it to anyone.
}

func fromSource(err error) error {
	if cluster.HasCode(err, cluster.SnapshotTooOld, cluster.SnapshotUnavailable, cluster.StaleChunkHistory,
		cluster.MigrationConflict, cluster.CollectionUUIDMismatch, cluster.QueryPlanKilled, cluster.NamespaceNotFound,
		cluster.CappedPositionLost, cluster.KeyNotFound, cluster.NotOnViews) {
		return needsLaterTime{err}
	}
	return err
}
