package state

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
)

// earlierCopy is a collection or view that an earlier replication made on the target. Its record outlasts a reset.
type earlierCopy struct {
	Name     change.Namespace `bson:"_id"`
	UUID     change.UUID      `bson:"uuid"`
	SourceID string           `bson:"sourceId"`
	Promoted bool             `bson:"promoted"`
}

// Owners knows whose a target's collections are.
type Owners struct {
	earlier []Past
	copies  map[change.Namespace]earlierCopy
	// shares are the records of the replication's other shares, and neighbours those of other replications.
	shares, neighbours []Owners
}

// ReadOwners goes by the replications that have ended: the store's own earlier ones, and those of all other stores.
func (s Store) ReadOwners(ctx context.Context, earlier []Past) (Owners, error) {
	others, err := s.Others(ctx)
	if err != nil {
		return Owners{}, err
	}
	var owners Owners
	records := make([]Owners, len(others))
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() (err error) { owners, err = s.readOwn(reading, earlier); return err })
	for n, other := range others {
		group.Go(func() error {
			_, history, _, err := other.ReadHistory(reading)
			if err == nil {
				records[n], err = other.readOwn(reading, history)
			}
			if Unreadable(err) {
				return nil // Its claims protect its collections.
			}
			return err
		})
	}
	err = group.Wait()
	for n, other := range others {
		if other.Name == s.Name {
			owners.shares = append(owners.shares, records[n])
		} else {
			owners.neighbours = append(owners.neighbours, records[n])
		}
	}
	return owners, err
}

// ReadHistory returns the desired state, and the replications that have ended. The checkpoint is nil unless the present one is among them.
func (s Store) ReadHistory(ctx context.Context) (d Replication, history []Past, final *Checkpoint, err error) {
	if d, err = s.Read(ctx); err != nil || d.State != Finalized {
		return d, d.Plan.Earlier, nil, err
	}
	progress, err := s.ReadCheckpoint(ctx, d.Plan)
	if err != nil {
		return d, nil, nil, err
	}
	return d, progress.Ended(d.SourceID), progress.Checkpoint, nil
}

func (s Store) readOwn(ctx context.Context, earlier []Past) (Owners, error) {
	owners := Owners{earlier: earlier, copies: map[change.Namespace]earlierCopy{}}
	if len(earlier) == 0 {
		return owners, nil
	}
	stored, err := s.findAll[earlierCopy](ctx, copiesStore, bson.M{})
	if err != nil {
		return owners, err
	}
	last := earlier[len(earlier)-1]
	latest, err := s.copiesInCatalog(ctx, last)
	for _, c := range append(stored, latest...) {
		c.Promoted = c.Promoted || last.Promoted && last.Selection.HasCopy(c.Name)
		owners.copies[c.Name] = c
	}
	return owners, err
}

// copiesInCatalog returns those of an ended replication whose catalog is still there.
func (s Store) copiesInCatalog(ctx context.Context, last Past) (copies []earlierCopy, err error) {
	stored, err := s.loadCheckpoint(ctx)
	if err != nil || stored.Milestones.Generation != last.Generation {
		return nil, err
	}
	copied, err := s.ReadCopied(ctx)
	for _, collection := range copied {
		copies = append(copies, earlierCopy{Name: collection.TargetName().Visible(), UUID: collection.Target, SourceID: last.SourceID})
	}
	return copies, err
}

func (o Owners) batch() batch {
	b := batch{collection: copiesStore}
	for name, c := range o.copies {
		b.writes = append(b.writes, mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": name}).SetReplacement(c))
	}
	return b
}

// recordsOf returns what any store has recorded of that very collection.
func (o Owners) recordsOf(listed catalog.Listed) (records []earlierCopy) {
	for _, one := range slices.Concat([]Owners{o}, o.shares, o.neighbours) {
		if c, found := one.copies[listed.Visible()]; found && c.UUID == listed.UUID {
			records = append(records, c)
		}
	}
	return records
}

// CopiedFrom says that an earlier replication made the collection, from that source.
func (o Owners) CopiedFrom(listed catalog.Listed, sourceID string) bool {
	return slices.ContainsFunc(o.recordsOf(listed), func(c earlierCopy) bool { return c.SourceID == sourceID })
}

// Promoted says that the collection belongs to the target's applications. A finalize has given them its
// name, whether or not they have made it again since, and it is not a later replication's copy.
func (o Owners) Promoted(listed catalog.Listed) bool {
	if len(o.recordsOf(listed)) > 0 {
		return o.PromotedCopy(listed)
	}
	selected := func(own Owners) bool {
		return slices.ContainsFunc(own.earlier, func(past Past) bool { return past.Promoted && past.Selection.HasCopy(listed.Namespace) })
	}
	// Several replications into one target may each select everything.
	copied := func(neighbour Owners) bool { return neighbour.copies[listed.Visible()].Promoted }
	return selected(o) || slices.ContainsFunc(o.shares, selected) || slices.ContainsFunc(o.neighbours, copied)
}

// PromotedCopy is Promoted for just the collections that a finalized replication made itself.
func (o Owners) PromotedCopy(listed catalog.Listed) bool {
	return slices.ContainsFunc(o.recordsOf(listed), func(c earlierCopy) bool { return c.Promoted })
}
