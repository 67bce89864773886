package state

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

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
}

// ReadOwners goes by the replications that have ended.
func (s Store) ReadOwners(ctx context.Context, earlier []Past) (Owners, error) {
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
		c.Promoted = c.Promoted || last.Promoted && last.Selection.Has(c.Name.DB, c.Name.Name)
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

func (o Owners) copyOf(listed catalog.Listed) (earlierCopy, bool) {
	c, found := o.copies[listed.Visible()]
	return c, found && c.UUID == listed.UUID
}

// CopiedFrom says that an earlier replication made the collection, from that source.
func (o Owners) CopiedFrom(listed catalog.Listed, sourceID string) bool {
	c, found := o.copyOf(listed)
	return found && c.SourceID == sourceID
}

// Promoted says that the collection belongs to the target's applications. A finalize has given them its
// name, whether or not they have made it again since, and it is not a later replication's copy.
func (o Owners) Promoted(listed catalog.Listed) bool {
	if c, found := o.copyOf(listed); found {
		return c.Promoted
	}
	return slices.ContainsFunc(o.earlier, func(past Past) bool { return past.Promoted && past.Selection.Has(listed.DB, listed.Name) })
}

// PromotedCopy is Promoted for just the collections that a finalized replication made itself.
func (o Owners) PromotedCopy(listed catalog.Listed) bool {
	c, found := o.copyOf(listed)
	return found && c.Promoted
}
