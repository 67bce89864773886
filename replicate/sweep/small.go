package sweep

import (
	"bytes"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

// bundleTime bounds what a kill can undo of small collections: the twins of a bundle that was not committed are made again.
const bundleTime = 250 * time.Millisecond

// bundle is small collections that have been read whole and have empty twins.
// One commit serves them all, since recording each would cost more than copying it.
type bundle struct {
	members []member
	tally   checkpoint.Tally
	// weight is about what its transaction takes of the target's cache.
	weight    int
	unsettled bson.Timestamp
}

type member struct {
	task       *Task
	collection *catalog.Collection
	docs       []bson.Raw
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
		if p.Pace.Wait(p.pause, int(p.Catalog.Get(task.Collection).Count)) != nil {
			break
		}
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
		if grown != nil || b.weight >= p.bundleBytes() || time.Since(started) > bundleTime || p.pause.Err() != nil {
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
	if err != nil {
		return false, fromSource(err)
	}
	size := cluster.Size(docs)
	if !source.Exhausted() || size > 2*p.bundleBytes() {
		collection.Size, collection.Count = int64(size), int64(len(docs)) // Its walk is sized by these.
		return false, nil
	}
	// Keeping indexes up costs less than a build afterwards, unless their keys would fill the cache.
	keys := indexWeight(collection, docs)
	indexFirst := keys <= 4*p.bundleBytes()
	if err := p.create(ctx, slot, collection, indexFirst); err != nil {
		return false, err
	}
	if b.weight += size; indexFirst {
		b.weight += keys
	}
	b.members = append(b.members, member{task, collection, docs})
	b.tally.Documents += int64(len(docs))
	b.tally.Bytes += int64(size)
	b.unsettled = cluster.Latest(b.unsettled, source.unsettled())
	return true, nil
}

// indexWeight estimates the cache that the documents' index keys take. An index can have a key for each
// element of an array, a wildcard for each field, and a text index for each word.
func indexWeight(collection *catalog.Collection, docs []bson.Raw) int {
	const bytesPerKey, bytesPerWord = 64, 8
	elements := 0
	for _, doc := range docs {
		elements += 1 + arrayElements(doc)
	}
	keys := 0
	for _, index := range collection.Indexes {
		if index.Has("weights") || bytes.Contains(index.Sub("key"), []byte("$**")) {
			keys += cluster.Size(docs) / bytesPerWord
		} else {
			keys += elements
		}
	}
	return keys * bytesPerKey
}

func arrayElements(doc []byte) (count int) {
	for _, value := range change.Fields(doc) {
		if value.Type == bsoncore.TypeArray {
			for range change.Fields(value.Data) {
				count++
			}
		}
		if value.Type == bsoncore.TypeArray || value.Type == bsoncore.TypeEmbeddedDocument {
			count += arrayElements(value.Data)
		}
	}
	return count
}

func (p *pass) commitBundle(ctx context.Context, slot int, b *bundle) error {
	if len(b.members) == 0 {
		return nil
	}
	at := b.members[0].collection
	err := p.commitStep(ctx, slot, Clone, &b.tally, b.unsettled, func(ctx context.Context) error {
		var edit catalog.Edit
		var tasks []*Task
		for _, m := range b.members {
			at, edit.Changed, tasks = m.collection, append(edit.Changed, m.collection), append(tasks, m.task)
			if err := apply.Insert(ctx, p.target, m.collection, m.docs); err != nil {
				return err
			}
		}
		if err := p.Catalog.Save(ctx, edit); err != nil {
			return err
		}
		return p.Tasks.finish(ctx, tasks...)
	})
	if err != nil {
		return failed(Clone, at, err)
	}
	return nil
}
