package state

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
)

// entry is a document of the catalog.
type entry struct {
	Collection catalog.Collection `bson:",inline"`
	// Foreign says that it only names a collection which the target had of its own.
	Foreign bool         `bson:"foreign"`
	Earlier earlierEntry `bson:",inline"`
}

func (s Store) readCatalog(ctx context.Context, filter bson.M) (collections []*catalog.Collection, foreign []change.Namespace, err error) {
	entries, err := s.findAll[*entry](ctx, catalogStore, lease.Indexed(filter))
	for _, e := range entries {
		if e.Foreign {
			foreign = append(foreign, e.Collection.SourceName.Namespace)
		} else {
			collections = append(collections, e.upgraded())
		}
	}
	return collections, foreign, err
}

// LoadCatalog fills an empty catalog.
func (s Store) LoadCatalog(ctx context.Context, into *catalog.Catalog) error {
	collections, foreign, err := s.readCatalog(ctx, bson.M{})
	into.Fill(collections, foreign)
	return err
}

// ReadCopied returns the collections that the target has been given.
func (s Store) ReadCopied(ctx context.Context) ([]*catalog.Collection, error) {
	all, _, err := s.readCatalog(ctx, bson.M{})
	return slices.DeleteFunc(all, func(c *catalog.Collection) bool { return !c.OnTarget() }), err
}

func (w *Writer) editCatalog(edit catalog.Edit) batch {
	b := catalogBatch(edit)
	if len(b.writes) > 0 {
		w.Catalog.Update(edit)
	}
	return b
}

func catalogBatch(edit catalog.Edit) batch {
	var writes []mongo.WriteModel
	for _, collection := range edit.Removed {
		writes = append(writes, mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": collection.Key}))
	}
	for _, collection := range edit.Changed {
		writes = append(writes, mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": collection.Key}).SetReplacement(collection))
	}
	for _, ns := range edit.Foreign {
		writes = append(writes, mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": "foreign:" + ns.String()}).
			SetReplacement(bson.M{"db": ns.DB, "coll": ns.Name, "foreign": true}))
	}
	return batch{catalogStore, writes}
}
