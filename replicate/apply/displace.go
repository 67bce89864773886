package apply

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// displace saves the documents that a batch's inserts will take the place of. Outside a repair, those stop the run.
// If the target is ahead, it saves every document that the batch touches.
// It belongs in a fenced transaction on that slot.
func (a *Applier) displace(ctx context.Context, slot int, to *Destination, events []*change.Event) error {
	if !a.Repairing(to.Collection) {
		return nil
	}
	var filters []bson.Raw
	for _, event := range events {
		if event.Kind == change.Insert || a.TargetIsAhead {
			filters = append(filters, change.KeyOf(event.Key, nil))
		}
	}
	for some := range slices.Chunk(filters, idsPerStatement) {
		// Not every version lets a transaction read a capped collection.
		found, err := a.Target.All(mongo.NewSessionContext(ctx, nil), to.TargetName().DB, cluster.Command("find", to.TargetName().Name).With(bson.M{
			"collectionUUID": to.Target.Binary(), "filter": bson.M{"$or": some},
		}))
		if err == nil {
			err = a.Displaced.Save(ctx, slot, to.TargetName(), found)
		}
		if err != nil {
			return failedWrite(to.Collection, catalog.AsDrift(err))
		}
	}
	return nil
}
