package state

import (
	"context"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
)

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
// A collection can have any number of tasks.
type Task struct {
	ID         string `bson:"_id"`
	Collection string `bson:"collection"`
	Action     Action `bson:"action"`
	// Planned is false while the task stands for a whole collection that is yet to be prepared and split.
	Planned bool `bson:"planned"`
	// Min is inclusive and Max exclusive. Each is the document {_id: …}, or empty for no bound.
	Min []byte `bson:"min,omitempty"`
	Max []byte `bson:"max,omitempty"`

	// IDs, if there are any, narrow the range to single documents.
	IDs []bson.RawValue `bson:"ids,omitempty"`
	// Mark says that the stream has left it for documents that may have come to match a query. It may overlap any other task.
	Mark bool `bson:"mark,omitempty"`
	// Narrow says that the range is known to be short enough for one filtered read.
	Narrow bool `bson:"-"`
	// EmptyAt is a cluster time at which the target is known to have nothing in the range.
	EmptyAt bson.Timestamp `bson:"-"`
	// PutOff counts the reads that needed a later time since the last step.
	PutOff int `bson:"-"`
}

// NewTask returns the task for a whole collection.
func NewTask(collection *catalog.Collection, action Action) *Task {
	return &Task{ID: string(action) + ":" + collection.Key, Collection: collection.Key, Action: action}
}

// NewDocumentsTask returns the task for some documents that the copy lacks, although it may have all others.
func NewDocumentsTask(collection *catalog.Collection, ids []bson.RawValue) *Task {
	return &Task{ID: bson.NewObjectID().Hex(), Collection: collection.Key, Action: Clone, Planned: true, IDs: ids}
}

// Cut returns new tasks that cover this one's range and meet at the bounds.
func (t *Task) Cut(bounds [][]byte) []*Task {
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

// TaskEdit is a change to the tasks. It is made in the order of its fields.
type TaskEdit struct {
	// CancelActions and CancelCollections delete all tasks that have those.
	CancelActions     []Action
	CancelCollections []*catalog.Collection
	Finished          []*Task
	// Advanced has a new Min.
	Advanced *Task
	Added    []*Task
}

// Reached is the edit for a task that has got as far as next, or to its end if that is nil.
func (t *Task) Reached(next []byte) TaskEdit {
	if next == nil {
		return TaskEdit{Finished: []*Task{t}}
	}
	t.Min, t.PutOff = next, 0
	return TaskEdit{Advanced: t}
}

// TaskCounts says how many tasks are left of each action.
type TaskCounts map[Action]int

// Writing counts the tasks without which the target is incomplete.
func (c TaskCounts) Writing() int { return c[Clone] + c[Repair] }

// Tasks is the holder's working copy.
type Tasks struct {
	mutex        sync.Mutex
	byCollection map[string][]*Task
	counts       TaskCounts
}

func (s Store) loadTasks(ctx context.Context) (*Tasks, error) {
	all, err := s.findAll[*Task](ctx, taskStore, bson.M{})
	return newTasks(all), err
}

func newTasks(all []*Task) *Tasks {
	t := &Tasks{byCollection: map[string][]*Task{}, counts: TaskCounts{}}
	t.remember(all)
	return t
}

// Counts is valid while no sweep is running.
func (t *Tasks) Counts() TaskCounts { return t.counts }

// Has says whether a collection has a task with the action.
func (t *Tasks) Has(key string, action Action) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.ContainsFunc(t.byCollection[key], func(task *Task) bool { return task.Action == action })
}

// Writing says whether a collection is yet to be cloned or repaired.
func (t *Tasks) Writing(key string) bool { return t.Has(key, Clone) || t.Has(key, Repair) }

// All returns them in no order.
func (t *Tasks) All() (all []*Task) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, tasks := range t.byCollection {
		all = append(all, tasks...)
	}
	return all
}

// edit changes the working copy, and returns the writes that do the same to the store.
func (t *Tasks) edit(edit TaskEdit) (writes []mongo.WriteModel) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var gone []string
	forget := func(key string, goes func(*Task) bool) {
		t.byCollection[key] = slices.DeleteFunc(t.byCollection[key], func(task *Task) bool {
			if !goes(task) {
				return false
			}
			gone = append(gone, task.ID)
			t.counts[task.Action]--
			return true
		})
		if len(t.byCollection[key]) == 0 {
			delete(t.byCollection, key)
		}
	}
	for _, action := range edit.CancelActions {
		for key := range t.byCollection {
			forget(key, func(task *Task) bool { return task.Action == action })
		}
	}
	for _, collection := range edit.CancelCollections {
		forget(collection.Key, func(*Task) bool { return true })
	}
	for _, finished := range edit.Finished {
		forget(finished.Collection, func(task *Task) bool { return task == finished })
	}
	for ids := range slices.Chunk(gone, PerCommit) {
		writes = append(writes, mongo.NewDeleteManyModel().SetFilter(bson.M{"_id": bson.M{"$in": ids}}))
	}
	if task := edit.Advanced; task != nil {
		writes = append(writes, mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": task.ID}).SetUpdate(bson.M{"$set": bson.M{"min": task.Min}}))
	}
	for _, task := range edit.Added {
		writes = append(writes, mongo.NewInsertOneModel().SetDocument(task))
	}
	t.remember(edit.Added)
	return writes
}

func (t *Tasks) remember(tasks []*Task) {
	for _, task := range tasks {
		t.byCollection[task.Collection] = append(t.byCollection[task.Collection], task)
		t.counts[task.Action]++
	}
}
