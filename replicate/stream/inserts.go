package stream

import (
	"maps"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/query"
)

// Queries has, by UUID, what the inserts of a collection must match to be sent. They are judged without a collation.
type Queries map[change.UUID]query.Query

// Equal says that both filter alike.
func (q Queries) Equal(other Queries) bool {
	return maps.EqualFunc(q, other, func(a, b query.Query) bool { return string(a) == string(b) })
}

// A server says nothing until a reply is full, so the inserts of one cluster time in sampledEvery pass whether or not they match.
const (
	sampledEvery = 256
	// perSecond spreads the samples of a source that writes too little for its increments to do so.
	perSecond = 101
)

func sampled(at bson.Timestamp) bool { return (int64(at.T)*perSecond+int64(at.I))%sampledEvery == 0 }

var isSampled = bson.M{"$eq": bson.A{0, bson.M{"$mod": bson.A{
	bson.M{"$add": bson.A{bson.M{"$multiply": bson.A{bson.M{"$tsSecond": "$clusterTime"}, perSecond}}, bson.M{"$tsIncrement": "$clusterTime"}}}, sampledEvery,
}}}}

// filter passes all events but the inserts that do not match. It is nil without queries.
func (q Queries) filter() bson.M {
	if len(q) == 0 {
		return nil
	}
	var all []bson.Binary
	byQuery := map[string][]bson.Binary{}
	for uuid, given := range q {
		all, byQuery[string(given)] = append(all, uuid.Binary()), append(byQuery[string(given)], uuid.Binary())
	}
	passing := []bson.M{{"operationType": bson.M{"$ne": "insert"}}, {"collectionUUID": bson.M{"$nin": all}}, {"$expr": isSampled}}
	for given, uuids := range byQuery {
		applies := bson.M{"$and": bson.A{bson.M{"$eq": bson.A{"$operationType", "insert"}}, bson.M{"$in": bson.A{"$collectionUUID", uuids}}}}
		passing = append(passing, bson.M{"collectionUUID": bson.M{"$in": uuids}, "$and": []bson.Raw{query.Query(given).OnEvents(applies)}})
	}
	return bson.M{"$or": passing}
}

// vouchesFor says that an event which has passed the filter is an insert that matches.
func (q Queries) vouchesFor(event *change.Event) bool {
	return event.Kind == change.Insert && q[event.UUID] != nil && !sampled(event.Time)
}
