package state

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
)

const (
	// IDsPerTask keeps a task, and the command that reads its documents, far below the size of a document.
	IDsPerTask = 5000
	// LargestMarkedID is in bytes. For a larger one, the whole collection is swept.
	LargestMarkedID = 1 << 10
	// Past mostMarked ids, a collection is swept whole, which needs no memory.
	mostMarked = 100_000
)

// Mark stores tasks for documents that the copy lacks and may have to have. It belongs in the Documents of a commit.
// Once that has committed, the tasks go to [Tasks.Remember].
func (w *Writer) Mark(ctx context.Context, collection *catalog.Collection, ids []bson.RawValue) (marks []*Task, err error) {
	marked, whole := w.Tasks.marked(collection.Key)
	if whole || len(ids) == 0 {
		return nil, nil
	}
	chunks := slices.Collect(slices.Chunk(ids, IDsPerTask))
	if marked+len(ids) > mostMarked || slices.ContainsFunc(ids, func(id bson.RawValue) bool { return len(id.Value) > LargestMarkedID }) {
		chunks = [][]bson.RawValue{nil}
	}
	for _, some := range chunks {
		marks = append(marks, NewMark(collection, some))
	}
	if _, err := w.collection(taskStore).InsertMany(ctx, marks); err != nil {
		return nil, fmt.Errorf("write the target's %s: %w", taskStore, err)
	}
	return marks, nil
}

// NewMark returns the mark of some documents, or without ids of all.
func NewMark(collection *catalog.Collection, ids []bson.RawValue) *Task {
	mark := NewDocumentsTask(collection, ids)
	mark.Mark = true
	return mark
}

func (t *Tasks) marked(key string) (ids int, whole bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, task := range t.byCollection[key] {
		if task.Mark {
			ids, whole = ids+len(task.IDs), whole || task.IDs == nil
		}
	}
	return ids, whole
}

// Remember adds tasks that have been stored to the working copy.
func (t *Tasks) Remember(tasks []*Task) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.remember(tasks)
}

// Marks returns those that can be swept now, by collection. No other task may run until they are done, as it could meet them in one document.
func (t *Tasks) Marks() map[string][]*Task {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	all := map[string][]*Task{}
	for key, tasks := range t.byCollection {
		var marks, others []*Task
		for _, task := range tasks {
			if task.Mark {
				marks = append(marks, task)
			} else if task.Action != Verify {
				others = append(others, task)
			}
		}
		// Single documents need not wait for the clone's ranges. If they did, a long clone could gather enough of them to begin again.
		whole := slices.ContainsFunc(marks, func(mark *Task) bool { return mark.IDs == nil })
		if len(marks) == 0 || slices.ContainsFunc(others, func(other *Task) bool { return whole || other.Action != Clone || !other.Planned }) {
			continue
		}
		for _, other := range others {
			other.EmptyAt = bson.Timestamp{}
		}
		all[key] = marks
	}
	return all
}
