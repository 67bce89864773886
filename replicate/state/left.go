package state

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
)

// Left is the collections that have tasks.
type Left struct {
	Count int
	// UnderWay names some that workers have begun, and Largest the largest, begun or not.
	UnderWay, Largest []string
}

// nameLeft leaves out a periodic verify, for which nobody waits.
func (s Store) nameLeft(ctx context.Context, o overview, plan Plan) (left Left, err error) {
	keys := slices.Concat(o.left[Clone], o.left[Repair])
	if plan.Verify.Spread == 0 {
		keys = append(keys, o.left[Verify]...)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	var swept []string
	for _, slot := range o.slots {
		if key, _ := slot.Lookup("sweeps").StringValueOK(); slices.Contains(keys, key) {
			swept = append(swept, key)
		}
	}
	var group errgroup.Group
	group.Go(func() (err error) { left.Largest, err = s.nameLargest(ctx, keys); return err })
	left.UnderWay, err = s.nameLargest(ctx, swept)
	left.Count, err = len(keys), cmp.Or(group.Wait(), err)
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
