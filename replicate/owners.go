package replicate

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

// copiesStore is the state collection with a document for each collection that an earlier replication made. It outlasts a reset.
const copiesStore = "copies"

// earlierCopy is a collection or view that an earlier replication made on the target.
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

// LoadOwners reads the target.
func LoadOwners(ctx context.Context, target *cluster.Cluster, earlier []Past) (Owners, error) {
	owners := Owners{earlier: earlier, copies: map[change.Namespace]earlierCopy{}}
	if len(earlier) == 0 {
		return owners, nil
	}
	var stored []earlierCopy
	cursor, err := target.State().Collection(copiesStore).Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &stored)
	}
	if err != nil {
		return owners, fmt.Errorf("read the target's earlier copies: %w", err)
	}
	last := earlier[len(earlier)-1]
	latest, err := copiesInCatalog(ctx, target, last)
	for _, c := range append(stored, latest...) {
		c.Promoted = c.Promoted || last.Promoted && last.Selection.Has(c.Name.DB, c.Name.Name)
		owners.copies[c.Name] = c
	}
	return owners, err
}

// copiesInCatalog returns those of an ended replication whose catalog is still there.
func copiesInCatalog(ctx context.Context, target *cluster.Cluster, last Past) (copies []earlierCopy, err error) {
	stored, err := checkpoint.Load(ctx, target.State())
	if err != nil || stored.Progress.Generation != last.Generation {
		return nil, err
	}
	twins, err := catalog.Twins(ctx, target.State())
	for _, twin := range twins {
		copies = append(copies, earlierCopy{Name: twin.Visible(), UUID: twin.Target, SourceID: last.SourceID})
	}
	return copies, err
}

// remember belongs in a fenced transaction.
func (o Owners) remember(ctx context.Context, state *mongo.Database) error {
	var writes []mongo.WriteModel
	for name, c := range o.copies {
		writes = append(writes, mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": name}).SetReplacement(c))
	}
	if len(writes) == 0 {
		return nil
	}
	_, err := state.Collection(copiesStore).BulkWrite(ctx, writes)
	return err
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

// PromotedInTheWay names the promoted collections that a repair would drop, if it may drop what this replication did not create.
func PromotedInTheWay(ctx context.Context, source, target *cluster.Cluster, plan Plan) (names []string, err error) {
	owners, err := LoadOwners(ctx, target, plan.Earlier)
	if err != nil {
		return nil, err
	}
	_, pairs, err := loadPairs(ctx, source, target, plan)
	for _, pair := range pairs {
		if isCopy := pair.Known != nil && pair.Known.Created; pair.Target != nil && !isCopy && owners.Promoted(*pair.Target) {
			names = append(names, pair.Name.String())
		}
	}
	return names, err
}
