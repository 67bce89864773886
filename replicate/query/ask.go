package query

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// commandBytes bounds the documents, or the ids, of one question. One larger document goes alone.
const commandBytes = 2 << 20

// Match has a server say which of the documents match, under a collation that may be nil. It stores nothing.
func (q Query) Match(ctx context.Context, side *cluster.Cluster, collation []byte, docs []bson.Raw) ([]bool, error) {
	matches := make([]bool, len(docs))
	for next := 0; next < len(docs); {
		var numbered []bson.M
		for bytes := 0; next < len(docs) && (bytes == 0 || bytes+len(docs[next]) < commandBytes); next++ {
			numbered, bytes = append(numbered, bson.M{"_id": next, eventField: docs[next]}), bytes+len(docs[next])
		}
		command := cluster.Command("aggregate", 1).With(bson.M{"cursor": bson.M{"batchSize": len(numbered) + 1}, "pipeline": []bson.M{
			{"$documents": bson.M{"$literal": numbered}}, {"$match": q.OnEvents(bson.M{"$literal": true})}, {"$project": bson.M{"_id": 1}},
		}})
		if collation != nil {
			command = command.With(bson.M{"collation": bson.Raw(collation)})
		}
		found, err := side.All(mongo.NewSessionContext(ctx, nil), "admin", command)
		if err != nil {
			return nil, err
		}
		for _, match := range found {
			matches[match.Lookup("_id").AsInt64()] = true
		}
	}
	return matches, nil
}

// Check returns a server's objection to the query, both as it is and as a change stream takes it.
func (q Query) Check(ctx context.Context, side *cluster.Cluster) error {
	for _, form := range []bson.Raw{bson.Raw(q), q.OnEvents(bson.M{"$literal": true})} {
		pipeline := []bson.M{{"$documents": bson.A{}}, {"$match": form}}
		if _, err := side.All(ctx, "admin", cluster.Command("aggregate", 1).With(bson.M{"cursor": bson.M{}, "pipeline": pipeline})); err != nil {
			return err
		}
	}
	return nil
}

// Lookup finds documents by their documentKeys.
type Lookup struct {
	Side *cluster.Cluster
	change.Namespace
	// UUID, unless it is zero, is the one that the collection must have.
	UUID change.UUID
	// Clustered collections are scanned for an $in.
	Clustered bool
	// Among narrows the documents that count.
	Among Query
}

// Find returns the document of each key, or nil. Unless they are wanted whole, they have only their keys' fields.
func (l Lookup) Find(ctx context.Context, keys []bson.Raw, whole bool) ([]bson.Raw, error) {
	byID := make(map[string][]bson.Raw, len(keys))
	for next := 0; next < len(keys); {
		var ids []bson.RawValue
		projection := bson.M{}
		for bytes := 0; next < len(keys) && (bytes == 0 || !l.Clustered && bytes < commandBytes); next++ {
			ids, bytes = append(ids, rawValue(rawbson.IDOf(keys[next]))), bytes+len(keys[next])
			for path := range rawbson.Fields(keys[next]) {
				field, _, _ := strings.Cut(path, ".")
				projection[field] = 1
			}
		}
		fields := bson.M{"filter": bson.M{"$and": append(l.Among.Conditions(), bson.M{"_id": bson.M{"$in": ids}})}, "batchSize": len(ids) + 1}
		if !l.Clustered {
			fields["hint"] = bson.M{"_id": 1}
		}
		if !whole {
			fields["projection"] = projection
		}
		if l.UUID != (change.UUID{}) {
			fields["collectionUUID"] = l.UUID.Binary()
		}
		docs, err := l.Side.All(ctx, l.DB, cluster.Command("find", l.Name).With(fields))
		if err != nil {
			return nil, err
		}
		for _, doc := range docs {
			id := rawbson.Key(rawbson.IDOf(doc))
			byID[id] = append(byID[id], doc)
		}
	}
	found := make([]bson.Raw, len(keys))
	for n, key := range keys {
		// Two shards can have one _id.
		candidates := byID[rawbson.Key(rawbson.IDOf(key))]
		if at := slices.IndexFunc(candidates, func(doc bson.Raw) bool { return change.HasKey(doc, key) }); at >= 0 {
			found[n] = candidates[at]
		}
	}
	return found, nil
}
