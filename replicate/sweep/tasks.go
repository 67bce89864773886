package sweep

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
)

// Store is the state collection with a document for each Task.
const Store = "ranges"

// Action is what a sweep does about the differences that it finds.
type Action string

const (
	// Clone copies missing documents, and treats any other difference as drift.
	Clone Action = "clone"
	// Verify records differences.
	Verify Action = "verify"
	// Repair records and removes them.
	Repair Action = "repair"
)

// Task is what is left to sweep of one range of a collection. It is deleted when that is nothing.
type Task struct {
	ID         string `bson:"_id"`
	Collection string `bson:"collection"`
	Action     Action `bson:"action"`
	// Planned is false while the task stands for a whole collection that is yet to be prepared and split.
	Planned bool `bson:"planned"`
	// Min is inclusive and Max exclusive. Each is the document {_id: …}, or empty for no bound.
	Min []byte `bson:"min,omitempty"`
	Max []byte `bson:"max,omitempty"`

	// emptyAt is a cluster time at which the twin is known to have nothing in the range.
	emptyAt bson.Timestamp
	// putOff counts the reads that needed a later time since the last step.
	putOff int
}

// NewTask returns the task for a whole collection.
func NewTask(collection *catalog.Collection, action Action) *Task {
	return &Task{ID: string(action) + ":" + collection.Key, Collection: collection.Key, Action: action}
}

// cut returns new tasks that cover this one's range and meet at the bounds.
func (t *Task) cut(bounds [][]byte) []*Task {
	parts := make([]*Task, len(bounds)+1)
	for n := range parts {
		part := *t
		part.ID, parts[n] = bson.NewObjectID().Hex(), &part
		if n > 0 {
			parts[n-1].Max, part.Min = bounds[n-1], bounds[n-1]
		}
	}
	return parts
}

// Tasks is the holder's working copy of the store. Its writes belong in fenced
// transactions, and after any error it must be loaded again.
type Tasks struct {
	store *mongo.Collection

	mutex        sync.Mutex
	byCollection map[string][]*Task
	counts       Counts
}

// Counts says how many tasks are left of each action.
type Counts map[Action]int

// Writing counts the tasks without which the target is incomplete.
func (c Counts) Writing() int { return c[Clone] + c[Repair] }

// LoadTasks reads the store.
func LoadTasks(ctx context.Context, state *mongo.Database) (*Tasks, error) {
	t := &Tasks{store: state.Collection(Store), byCollection: map[string][]*Task{}, counts: Counts{}}
	var all []*Task
	cursor, err := t.store.Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's ranges: %w", err)
	}
	t.remember(all)
	return t, nil
}

// CountTasks reads the store without loading it.
func CountTasks(ctx context.Context, state *mongo.Database) (Counts, error) {
	var groups []struct {
		Action Action `bson:"_id"`
		Count  int    `bson:"count"`
	}
	cursor, err := state.Collection(Store).Aggregate(ctx, []bson.M{{"$sortByCount": "$action"}})
	if err == nil {
		err = cursor.All(ctx, &groups)
	}
	counts := Counts{}
	for _, group := range groups {
		counts[group.Action] = group.Count
	}
	return counts, err
}

// Counts is valid while no sweep is running.
func (t *Tasks) Counts() Counts { return t.counts }

// Has says whether a collection has a task with the action.
func (t *Tasks) Has(key string, action Action) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.ContainsFunc(t.byCollection[key], func(task *Task) bool { return task.Action == action })
}

// Writing says whether a collection is yet to be cloned or repaired.
func (t *Tasks) Writing(key string) bool { return t.Has(key, Clone) || t.Has(key, Repair) }

func (t *Tasks) all() []*Task {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var all []*Task
	for _, tasks := range t.byCollection {
		all = append(all, tasks...)
	}
	return all
}

func (t *Tasks) remember(tasks []*Task) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, task := range tasks {
		t.byCollection[task.Collection] = append(t.byCollection[task.Collection], task)
		t.counts[task.Action]++
	}
}

func (t *Tasks) forget(key string, gone func(*Task) bool) (some bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	left := slices.DeleteFunc(t.byCollection[key], func(task *Task) bool {
		if !gone(task) {
			return false
		}
		t.counts[task.Action]--
		some = true
		return true
	})
	if t.byCollection[key] = left; len(left) == 0 {
		delete(t.byCollection, key)
	}
	return some
}

// Add stores new tasks.
func (t *Tasks) Add(ctx context.Context, tasks ...*Task) error {
	if len(tasks) == 0 {
		return nil
	}
	t.remember(tasks)
	_, err := t.store.InsertMany(ctx, tasks)
	return err
}

// Cancel deletes all tasks of a collection.
func (t *Tasks) Cancel(ctx context.Context, key string) error {
	if !t.forget(key, func(*Task) bool { return true }) {
		return nil
	}
	_, err := t.store.DeleteMany(ctx, bson.M{"collection": key})
	return err
}

// CancelAll deletes all tasks that have one of the actions.
func (t *Tasks) CancelAll(ctx context.Context, actions ...Action) error {
	for _, task := range t.all() {
		t.forget(task.Collection, func(task *Task) bool { return slices.Contains(actions, task.Action) })
	}
	_, err := t.store.DeleteMany(ctx, bson.M{"action": bson.M{"$in": actions}})
	return err
}

// advance stores that the task has reached next, or is finished if that is nil.
func (t *Tasks) advance(ctx context.Context, task *Task, next []byte) error {
	if next != nil {
		task.Min, task.putOff = next, 0
		_, err := t.store.UpdateByID(ctx, task.ID, bson.M{"$set": bson.M{"min": next}})
		return err
	}
	return t.finish(ctx, task)
}

func (t *Tasks) finish(ctx context.Context, tasks ...*Task) error {
	ids := make([]string, len(tasks))
	for n, task := range tasks {
		ids[n] = task.ID
		t.forget(task.Collection, func(other *Task) bool { return other == task })
	}
	_, err := t.store.DeleteMany(ctx, bson.M{"_id": bson.M{"$in": ids}})
	return err
}
