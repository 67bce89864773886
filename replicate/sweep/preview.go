package sweep

import (
	"cmp"
	"context"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// Preview is what a repair would change. It is found without the lease, and by reading alone.
type Preview struct {
	// Since is the checkpoint of a stream that will go on. What the source has changed after it is no difference.
	Since bson.Timestamp
	// DropExisting is as in the repair.
	DropExisting bool
	// Only narrows it to some namespaces.
	Only selection.Selection

	mutex sync.Mutex
	// Tally has what was found, also if the preview was cut short.
	Tally state.Tally
}

// Preview compares the two clusters as they are now.
func (s *Sweeper) Preview(ctx context.Context, pairs []catalog.Pair, preview *Preview) error {
	s.Final = preview.Since.IsZero()
	p := &pass{Sweeper: s, source: s.Catalog.Source, target: s.Catalog.Target, at: preview.Since, previewing: true, bundlers: state.SchemaWorkers}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(state.SchemaWorkers)
	for _, pair := range pairs {
		group.Go(func() error {
			if err := p.previewPair(ctx, pair, preview); err != nil {
				return failed(state.Repair, &catalog.Collection{SourceName: catalog.SourceName{Namespace: pair.Name}}, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (p *Preview) add(tally state.Tally) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.Tally.Add(tally)
}

func (p *pass) previewPair(ctx context.Context, pair catalog.Pair, preview *Preview) error {
	if pair.Source == nil && pair.Known == nil && !preview.DropExisting || !preview.Only.Has(pair.Name.DB, pair.Name.Name) {
		return nil
	}
	found, err := p.Catalog.Inspect(ctx, pair)
	if err != nil {
		return err
	}
	isCopy := found.Collection != nil && found.Collection.OnTarget()
	if found.Ahead && !p.Final {
		if found.Differences = nil; !isCopy || pair.Known == nil || !pair.Known.HasHad(pair.Source.UUID) {
			return nil // The stream will bring it.
		}
	}
	tally := state.Tally{Found: map[string]int64{}}
	for _, detail := range found.Differences {
		tally.NoteCatalog(pair.Name.String(), detail)
	}
	if !isCopy && pair.Source != nil {
		_, tally.Found[state.Missing], err = pair.Source.Measure(ctx, p.source)
	}
	if !isCopy && pair.Target != nil && err == nil {
		_, tally.Found[state.Extra], err = pair.Target.Measure(ctx, p.target)
	}
	if preview.add(tally); err != nil || !isCopy || found.Collection.IsView() {
		return err
	}
	return p.previewDocuments(ctx, found.Collection, preview)
}

func (p *pass) previewDocuments(ctx context.Context, collection *catalog.Collection, preview *Preview) error {
	task := &state.Task{Action: state.Verify}
	var later *laterEvents
	find := findRange(collection.Original(), nil, nil, tastedDocuments, collection.Query().Conditions()...)
	return p.inSteps(ctx, p.source, collection.SourceName.DB, find, func(docs []bson.Raw, next []byte) error {
		s := step{pass: p, task: task, collection: collection, docs: docs, next: next, earlier: later}
		s.tally.ListsAll = preview.Tally.ListsAll
		s.tally.Count(docs)
		err := s.compare(ctx)
		preview.add(s.tally)
		task.Min, later = next, cmp.Or(s.later, later)
		return err
	})
}
