package sweep

import (
	"bytes"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// This file is about collections with a query.

// boundOfScan cuts off as much of a range as a server scans in about the time of a step; or is nil if the range has no more.
// Otherwise a query that few documents match would bring no reply, and so nothing to commit, within a run.
func (p *pass) boundOfScan(ctx context.Context, task *state.Task, collection *catalog.Collection) ([]byte, error) {
	const stepsScanned, fewestScanned, smallestDocument = 32, 64, 128
	if collection.Query() == nil || task.IDs != nil || task.Narrow {
		return nil, nil
	}
	side, listed := p.source, collection.Original()
	if collection.Shared {
		side, listed = p.target, collection.Copy()
	}
	count := max(fewestScanned, stepsScanned*p.stepBytes()/max(smallestDocument, int(collection.Size/max(1, collection.Count))))
	defer p.Pace.Sweep.Begin(p.Pace.Sweep.Bytes()).EndRead()
	found, err := side.All(cluster.Sparing(ctx, true), listed.DB, findID(listed, task.Min, task.Max, count))
	if err != nil || len(found) == 0 || !canBound(found[0]) || bytes.Equal(boundAt(found[0]), task.Min) {
		return nil, fromSource(err)
	}
	return boundAt(found[0]), nil
}

// startMarks gives each collection's marks to one worker, since two of them may name one document.
func (p *pass) startMarks(ctx context.Context) {
	for key, marks := range p.State.Tasks.Marks() {
		if collection := p.Catalog.Get(key); collection.Description == catalog.Described && !collection.SettlesAt.After(p.at) {
			p.start(func(slot int) error { return p.sweepMarks(ctx, slot, collection, marks) })
		}
	}
}

func (p *pass) sweepMarks(ctx context.Context, slot int, collection *catalog.Collection, marks []*state.Task) error {
	if slices.ContainsFunc(marks, func(mark *state.Task) bool { return mark.IDs == nil }) {
		whole := []*state.Task{state.NewDocumentsTask(collection, nil)}
		return p.commit(ctx, slot, state.Commit{Tasks: state.TaskEdit{Finished: marks, Added: whole}})
	}
	for len(marks) > 0 && p.pause.Err() == nil {
		var ids []bson.RawValue
		count := 0
		for ; count < len(marks) && len(ids)+len(marks[count].IDs) <= state.IDsPerTask; count++ {
			ids = append(ids, marks[count].IDs...)
		}
		joined := marks[0]
		if count > 1 {
			joined = state.NewMark(collection, ids)
			if err := p.commit(ctx, slot, state.Commit{Tasks: state.TaskEdit{Finished: marks[:count], Added: []*state.Task{joined}}}); err != nil {
				return err
			}
		}
		if err := p.work(ctx, slot, joined); err != nil {
			return err
		}
		marks = marks[max(1, count):]
	}
	return nil
}
