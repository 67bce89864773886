package sweep

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

// bundleTime bounds what a kill can undo of small collections: the copies of a bundle that was not committed are made again.
const bundleTime = 250 * time.Millisecond

// bundle is small collections that have been read whole. For a clone they have empty copies, and otherwise equal ones.
// One commit serves them all, since recording each would cost more than copying or comparing it.
type bundle struct {
	action  state.Action
	members []member
	tally   state.Tally
	// weight is about what its transaction takes of the target's cache.
	weight    int
	unsettled bson.Timestamp
}

type member struct {
	task       *state.Task
	collection *catalog.Collection
	insert     []bson.Raw
}

// bundleBytes lets every worker have a bundle, since it mostly waits for the servers' answers.
func (p *pass) bundleBytes() int { return p.Pace.Sweep.Bytes() / p.bundlers / 2 }

func (p *pass) isSmall(task *state.Task, collection *catalog.Collection) bool {
	if task.Planned || collection.Description == catalog.Gone || collection.Phase == catalog.Skipped || collection.IsView() || collection.Capped() ||
		collection.Size >= int64(p.bundleBytes()) || collection.Count >= int64(p.Pace.Documents()) {
		return false
	}
	if task.Action == state.Clone {
		return !collection.OnTarget() && p.Catalog.WantedKey(collection) == nil
	}
	return collection.Phase == catalog.Following && !collection.Shared
}

// startBundles works on tasks of one action.
func (p *pass) startBundles(ctx context.Context, tasks []*state.Task) {
	queue := make(chan *state.Task, len(tasks))
	for _, task := range tasks {
		queue <- task
	}
	close(queue)
	for range min(p.bundlers, len(tasks)) {
		p.start(func(slot int) error {
			for len(queue) > 0 && p.pause.Err() == nil {
				started := time.Now()
				misfit, err := p.runBundle(ctx, slot, &bundle{action: tasks[0].Action}, queue)
				p.Pace.Rest(p.pause, time.Since(started))
				if err == nil && misfit != nil {
					err = p.work(ctx, slot, misfit)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// runBundle ends early at a collection that needs a walk of its own, and returns its task.
func (p *pass) runBundle(ctx context.Context, slot int, b *bundle, queue <-chan *state.Task) (misfit *state.Task, err error) {
	weight := p.weigh(p.bundleBytes())
	if p.memory.Acquire(p.pause, weight) != nil {
		return nil, nil //nolint:nilerr // The pass is over.
	}
	defer p.memory.Release(weight)
	turn := p.turn(slot)
	for task := range queue {
		if p.Pace.Wait(p.pause, int(p.Catalog.Get(task.Collection).Count)) != nil {
			break
		}
		err := p.attempt(ctx, slot, task, func(ctx context.Context, collection *catalog.Collection) error {
			added, err := p.add(ctx, slot, b, task, collection)
			if err == nil && !added {
				misfit = task
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if misfit != nil || b.weight >= p.bundleBytes() || p.turn(slot) != turn || p.pause.Err() != nil {
			break
		}
	}
	return misfit, p.commitBundle(ctx, slot, b)
}

// turn rises once in a bundleTime, for each slot at another moment. A server creates
// collections one at a time, so some workers should be at that while another inserts.
func (p *pass) turn(slot int) int {
	return int((time.Since(p.started) + bundleTime*time.Duration(slot%p.bundlers)/time.Duration(p.bundlers)) / bundleTime)
}

// add leaves out a collection that has grown since it was described, or that differs from its copy.
func (p *pass) add(ctx context.Context, slot int, b *bundle, task *state.Task, collection *catalog.Collection) (added bool, err error) {
	source, err := p.read(ctx, task, collection, 2*int(collection.Count)+1)
	if err != nil {
		return false, err
	}
	defer source.close(ctx)
	docs, err := source.Next(ctx)
	if err != nil {
		return false, fromSource(err)
	}
	size := rawbson.Size(docs)
	if !source.Exhausted() || size > 2*p.bundleBytes() {
		return false, p.Catalog.MeasureAgain(ctx, collection, docs)
	}
	m := member{task: task, collection: collection}
	if b.action == state.Clone {
		// Keeping indexes up costs less than a build afterwards, unless their keys would fill the cache.
		keys := indexWeight(collection, docs)
		indexFirst := keys <= 4*p.bundleBytes()
		if err := p.create(ctx, slot, collection, indexFirst); err != nil {
			return false, err
		}
		if m.insert, b.weight = docs, b.weight+size; indexFirst {
			b.weight += keys
		}
	} else if equal, err := p.isEqual(ctx, task, collection, docs); err != nil || !equal {
		return false, err
	}
	b.members = append(b.members, m)
	b.tally.Count(docs)
	b.unsettled = clock.Latest(b.unsettled, source.unsettled())
	return true, nil
}

// isEqual says that a verify would report nothing, and a repair change nothing. It writes nothing itself.
func (p *pass) isEqual(ctx context.Context, task *state.Task, collection *catalog.Collection, docs []bson.Raw) (bool, error) {
	s := step{pass: p, task: task, collection: collection, docs: docs}
	usable, err := p.inspect(ctx, state.Verify, collection, &s.tally)
	if err != nil || !usable || len(s.tally.Found) > 0 {
		return false, err
	}
	err = s.compare(ctx)
	return len(s.tally.Found)+len(s.insert)+len(s.remove) == 0, err
}

func (p *pass) commitBundle(ctx context.Context, slot int, b *bundle) error {
	if len(b.members) == 0 {
		return nil
	}
	at := b.members[0].collection
	commit := p.record(b.action, b.tally, b.unsettled)
	for _, m := range b.members {
		commit.Catalog.Changed, commit.Tasks.Finished = append(commit.Catalog.Changed, m.collection), append(commit.Tasks.Finished, m.task)
	}
	commit.Documents = func(ctx context.Context) error {
		for _, m := range b.members {
			at = m.collection
			if err := apply.Insert(ctx, p.target, m.collection, m.insert); err != nil {
				return err
			}
		}
		return nil
	}
	if err := p.timed(b.weight, p.bundleBytes(), func() (int, error) { return 0, p.commit(ctx, slot, commit) }); err != nil {
		return failed(b.action, at, err)
	}
	return nil
}
