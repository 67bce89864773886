package sweep

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/stream"
)

// laterEvents is what happened to a collection between the pass's time and a later read.
// It stands in for the snapshot that some reads cannot have.
type laterEvents struct {
	through           bson.Timestamp
	touched, inserted map[string]bool
}

// readLaterEvents must come after the read that it is to explain. It extends an earlier one, if there is one.
func (p *pass) readLaterEvents(ctx context.Context, collection *catalog.Collection, later *laterEvents) (*laterEvents, error) {
	now, err := p.source.Now(ctx)
	if err != nil {
		return nil, err
	}
	if later == nil {
		later = &laterEvents{through: p.at, touched: map[string]bool{}, inserted: map[string]bool{}}
	}
	from := later.through
	later.through = now
	own := bson.M{"ns": bson.D{{Key: "db", Value: collection.SourceName.DB}, {Key: "coll", Value: collection.SourceName.Name}}}
	renamed := false
	err = stream.Scan(ctx, p.source, p.Catalog.Selection, own, from, now, func(event *change.Event) bool {
		if event.Kind == change.Schema {
			renamed = event.Operation() == "rename" || event.Operation() == "drop"
			return !renamed
		}
		before, after := rawbson.Key(event.ID()), rawbson.Key(rawbson.IDOf(event.KeyAfter()))
		later.touched[before], later.touched[after] = true, true
		later.inserted[after] = later.inserted[after] || later.inserted[before] || event.Kind == change.Insert
		return true
	})
	if renamed {
		return nil, needsLaterTime{errors.New("it has been dropped or renamed")}
	}
	return later, err
}

// changedSince says that the source's document may rightly differ from the target's.
func (s *step) changedSince(ctx context.Context, id bsoncore.Value) (bool, error) {
	if s.exact(s.collection) {
		return false, nil
	}
	if s.later == nil {
		var err error
		if s.later, err = s.readLaterEvents(ctx, s.collection, s.earlier); err != nil {
			return false, err
		}
	}
	return s.later.touched[rawbson.Key(id)], nil
}
