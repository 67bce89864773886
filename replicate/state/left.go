package state

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
)

// Left is the collections that have tasks.
type Left struct {
	Count int
	// UnderWay names some that workers have begun, and Largest the largest, begun or not.
	UnderWay, Largest []string
}

// ReadLeft is for the status. It leaves out a periodic verify, for which nobody waits.
func (s Store) ReadLeft(ctx context.Context, plan Plan) (left Left, err error) {
	awaited := bson.M{}
	if plan.Verify.Spread > 0 {
		awaited["action"] = bson.M{"$ne": Verify}
	}
	var keys, swept []string
	var group errgroup.Group
	group.Go(func() error {
		return s.collection(lease.SlotCollection).Distinct(ctx, "sweeps", bson.M{}).Decode(&swept)
	})
	err = s.collection(taskStore).Distinct(ctx, "collection", lease.Indexed(awaited)).Decode(&keys)
	if err = cmp.Or(err, group.Wait()); err != nil {
		return left, err
	}
	left.Count = len(keys)
	group.Go(func() (err error) { left.Largest, err = s.nameLargest(ctx, keys); return err })
	left.UnderWay, err = s.nameLargest(ctx, slices.DeleteFunc(swept, func(key string) bool { return !slices.Contains(keys, key) }))
	err = cmp.Or(group.Wait(), err)
	return left, err
}

func (s Store) nameLargest(ctx context.Context, keys []string) (names []string, err error) {
	const mostNamed = 5
	if len(keys) == 0 {
		return nil, nil
	}
	cursor, err := s.collection(catalogStore).Find(ctx, bson.M{"_id": bson.M{"$in": keys}}, options.Find().SetSort(bson.M{"size": -1}).SetLimit(mostNamed))
	var collections []*catalog.Collection
	if err == nil {
		err = cursor.All(ctx, &collections)
	}
	for _, collection := range collections {
		names = append(names, collection.String())
	}
	return names, err
}
