package sweep

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

// bundleTime bounds what a kill can undo of small collections: the twins of a bundle that was not committed are made again.
const bundleTime = 250 * time.Millisecond

// bundle is small collections that have been read whole and have empty twins.
// One commit serves them all, since recording each would cost more than copying it.
type bundle struct {
	tasks       []*Task
	collections []*catalog.Collection
	docs        [][]bson.Raw
	tally       checkpoint.Tally
	unsettled   bson.Timestamp
}

// bundleBytes lets every worker have a bundle, since it mostly waits for the target to create a collection.
func (p *pass) bundleBytes() int { return p.Pace.Bytes() / workers / 2 }

func (p *pass) isSmall(task *Task, collection *catalog.Collection) bool {
	plain := !collection.Gone && collection.Skipped == "" && !collection.IsView() && !collection.Capped() && p.Catalog.WantedKey(collection) == nil
	return task.Action == Clone && !task.Planned && !collection.Created && plain &&
		collection.Size < int64(p.bundleBytes()) && collection.Count < int64(p.Pace.Documents())
}

// cloneSmall takes tasks until there are no more, or the pass is over.
func (p *pass) cloneSmall(ctx context.Context, slot int, queue <-chan *Task) error {
	for len(queue) > 0 && p.pause.Err() == nil {
		grown, err := p.cloneBundle(ctx, slot, queue)
		if err == nil && grown != nil {
			err = p.work(ctx, slot, grown)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cloneBundle ends early at a collection that has grown since it was described, and returns its task.
func (p *pass) cloneBundle(ctx context.Context, slot int, queue <-chan *Task) (grown *Task, err error) {
	if p.memory.Acquire(p.pause, int64(p.bundleBytes())) != nil {
		return nil, nil //nolint:nilerr // The pass is over.
	}
	defer p.memory.Release(int64(p.bundleBytes()))
	var b bundle
	started := time.Now()
	for task := range queue {
		err := p.attempt(ctx, slot, task, func(ctx context.Context, collection *catalog.Collection) error {
			whole, err := p.add(ctx, slot, &b, task, collection)
			if err == nil && !whole {
				grown = task
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		full := b.tally.Bytes >= int64(p.bundleBytes()) || b.tally.Documents >= int64(p.Pace.Documents())
		if grown != nil || full || time.Since(started) > bundleTime || p.pause.Err() != nil {
			break
		}
	}
	return grown, p.commitBundle(ctx, slot, &b)
}

// add does nothing unless the collection comes whole in one reply.
func (p *pass) add(ctx context.Context, slot int, b *bundle, task *Task, collection *catalog.Collection) (whole bool, err error) {
	source, err := p.read(ctx, task, collection, 2*int(collection.Count)+1)
	if err != nil {
		return false, err
	}
	defer source.close(ctx)
	docs, err := source.Next(ctx)
	if err != nil || !source.Exhausted() || cluster.Size(docs) > 2*p.bundleBytes() {
		return false, fromSource(err)
	}
	if err := p.create(ctx, slot, collection); err != nil {
		return false, err
	}
	b.tasks, b.collections, b.docs = append(b.tasks, task), append(b.collections, collection), append(b.docs, docs)
	b.tally.Documents += int64(len(docs))
	b.tally.Bytes += int64(cluster.Size(docs))
	b.unsettled = cluster.Latest(b.unsettled, source.unsettled())
	return true, nil
}

func (p *pass) commitBundle(ctx context.Context, slot int, b *bundle) error {
	if len(b.tasks) == 0 {
		return nil
	}
	p.steps.Add(1)
	err := apply.Commit(ctx, p.Held, slot, p.record(Clone, &b.tally, b.unsettled), func(ctx context.Context) error {
		for n, collection := range b.collections {
			if err := apply.Insert(ctx, p.target, collection, b.docs[n]); err != nil {
				return failed(Clone, collection, err)
			}
		}
		if err := p.Catalog.Save(ctx, catalog.Edit{Changed: b.collections}); err != nil {
			return err
		}
		return p.Tasks.finish(ctx, b.tasks...)
	})
	if err == nil {
		p.Copied.Add(b.tally.Documents)
		_ = p.Pace.Wait(p.pause, int(b.tally.Documents)) // It fails only when the pass is over.
	}
	return err
}
