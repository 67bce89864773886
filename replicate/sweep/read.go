package sweep

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/query"
	"pcsm/replicate/state"
)

// findRange reads by index bounds, which unlike $gt cross BSON types and follow the collation.
func findRange(listed catalog.Listed, from, to []byte, batch int, conditions ...bson.M) cluster.Doc {
	byID := bson.M{"_id": 1}
	fields := bson.M{"collectionUUID": listed.UUID.Binary(), "hint": byID, "sort": byID, "batchSize": batch}
	if from != nil && to == nil && !listed.Options.Has("clusteredIndex") {
		// A min without a max would stop short of MaxKey.
		conditions = append(conditions, compareID("$gte", from))
	} else if from != nil {
		fields["min"] = bson.Raw(from)
	}
	if to != nil {
		fields["max"] = bson.Raw(to)
	}
	if len(conditions) > 0 {
		fields["filter"] = bson.M{"$and": conditions}
	}
	return cluster.Command("find", listed.Name).With(fields)
}

// findIn is findRange from a task's start, for what matches a query, and for the task's single documents if it has any.
func findIn(listed catalog.Listed, matching query.Query, task *state.Task, to []byte, batch int) cluster.Doc {
	if task.IDs == nil {
		return findRange(listed, task.Min, to, batch, matching.Conditions()...)
	}
	// Index bounds would make the server scan all that lies between the documents.
	conditions := append(matching.Conditions(), bson.M{"_id": bson.M{"$in": task.IDs}})
	for operator, bound := range map[string][]byte{"$gte": task.Min, "$lt": to} {
		if bound != nil {
			conditions = append(conditions, compareID(operator, bound))
		}
	}
	return findRange(listed, nil, nil, batch, conditions...)
}

func compareID(operator string, bound []byte) bson.M {
	return bson.M{"$expr": bson.M{operator: bson.A{"$_id", bson.M{"$literal": bson.Raw(bound).Lookup("_id")}}}}
}

// findID asks for one _id of a range. A mongos reads what it skips in batches of the size that it was asked for.
func findID(listed catalog.Listed, from, to []byte, skip int) cluster.Doc {
	return findRange(listed, from, to, skip+1).With(bson.M{"skip": skip, "limit": 1, "projection": bson.M{"_id": 1}})
}

// reading is a cursor over a range of the source.
type reading struct {
	*cluster.Cursor
	session *mongo.Session
	// mayLead says that a transaction across shards can show in it before its events come.
	mayLead bool
}

// read opens a task's range as of the pass's time, where the collection has snapshots.
func (p *pass) read(ctx context.Context, task *state.Task, collection *catalog.Collection, batch int) (*reading, error) {
	concern := bson.M{"level": "snapshot", "atClusterTime": p.at}
	if p.Final || collection.Capped() {
		concern = bson.M{"level": "majority", "afterClusterTime": p.at}
	}
	session, err := p.source.Client.StartSession()
	if err != nil {
		return nil, err
	}
	find := findIn(collection.Original(), collection.Query(), task, task.Max, batch).With(bson.M{"readConcern": concern})
	cursor, err := p.open(cluster.Sparing(mongo.NewSessionContext(ctx, session), true), collection, find)
	if err != nil {
		session.EndSession(ctx)
		return nil, fromSource(err)
	}
	return &reading{Cursor: cursor, session: session, mayLead: !p.source.Info().CommitsAtOneTime() && !collection.Capped()}, nil
}

// unsettled is the time by which every transaction that the replies so far show has had its events.
func (r *reading) unsettled() bson.Timestamp {
	if !r.mayLead {
		return bson.Timestamp{}
	}
	return cluster.TimeOf(r.session.ClusterTime())
}

func (r *reading) close(ctx context.Context) {
	r.Close()
	r.session.EndSession(ctx)
}
