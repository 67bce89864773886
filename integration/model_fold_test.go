package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"pgregory.net/rapid"

	"pcsm/integration/model"
	"pcsm/replicate/change" //nolint:depguard // Only a server can judge these functions, and the servers are here.
)

// oracle holds pure functions against what a server does. It writes db.c, and tries their results on db.copy.
type oracle struct {
	side
	rt *rapid.T
}

func checkAgainstServer(t *testing.T, property func(oracle)) {
	p := newPair(t)
	p.source.do("db", `{"create": "c"}`, `{"create": "copy"}`)
	rapid.Check(t, func(rt *rapid.T) {
		p.source.do("db", deleteAllOfC, `{"delete": "copy", "deletes": [{"q": {}, "limit": 0}]}`)
		property(oracle{p.source, rt})
	})
}

func (o oracle) documents(collection string) (documents []string) {
	cursor, err := o.collection("db."+collection).Find(o.t.Context(), bson.M{})
	require.NoError(o.rt, err)
	for cursor.Next(o.t.Context()) {
		documents = append(documents, cursor.Current.String())
	}
	require.NoError(o.rt, cursor.Err())
	return documents
}

// eventsOf runs commands on db.c, and returns their events.
func (o oracle) eventsOf(commands []string) (events []*change.Event) {
	ctx := o.t.Context()
	cursor, err := o.Client.Database("db").RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: "c"}, {Key: "cursor", Value: bson.M{}},
		{Key: "pipeline", Value: []bson.M{{"$changeStream": bson.M{"showRawUpdateDescription": true, "startAtOperationTime": o.justAfterNow()}}}},
	})
	require.NoError(o.rt, err)
	defer cursor.Close(ctx)
	for _, command := range commands {
		o.rt.Log(command)
		o.attempt(ctx, "db", command)
	}
	o.insert("db.c", `{"_id": "end"}`)
	defer o.do("db", deleteID(`"end"`))
	for cursor.Next(ctx) {
		event, err := change.Parse(append(bson.Raw(nil), cursor.Current...))
		require.NoError(o.rt, err)
		if id, _ := event.ID().StringValueOK(); id == "end" {
			return events
		}
		events = append(events, &event)
	}
	require.FailNow(o.rt, "the stream ended", cursor.Err())
	return nil
}

func (o oracle) justAfterNow() bson.Timestamp {
	now := o.now()
	return bson.Timestamp{T: now.T, I: now.I + 1}
}

// fill gives both collections the same documents.
func (o oracle) fill(ids ...string) {
	for _, id := range ids {
		text := model.Document(o.rt, id)
		o.rt.Log(text)
		o.insert("db.c", text)
		o.insert("db.copy", text)
	}
}

func (o oracle) requireOneMatched(result *mongo.UpdateResult, err error) {
	require.NoError(o.rt, err)
	require.EqualValues(o.rt, 1, result.MatchedCount)
}

func (o oracle) applyDiff(key, diff bson.Raw) {
	// Newer servers apply no diff to a document with a top-level $ name, so it is moved one level down.
	o.requireOneMatched(o.collection("db.copy").UpdateOne(o.t.Context(), key, []bson.M{
		{"$replaceWith": bson.M{"_id": "$_id", "w": "$$ROOT"}},
		{"$_internalApplyOplogUpdate": bson.M{"oplogUpdate": bson.D{{Key: "$v", Value: 2}, {Key: "diff", Value: bson.M{"sw": diff}}}}},
		{"$replaceWith": "$w"},
	}))
}

func (o oracle) drawUpdates() (commands []string) {
	for range 12 {
		commands = append(commands, updateID("1", model.Update(o.rt)))
	}
	return commands
}

// applyOps keeps only to the order that change.Op asks for.
func (o oracle) applyOps(ops []change.Op) {
	ctx, copied := o.t.Context(), o.collection("db.copy")
	for _, op := range ops {
		if op.Existed && (op.Removed || op.Document != nil) {
			result, err := copied.DeleteOne(ctx, op.Key)
			require.NoError(o.rt, err)
			require.EqualValues(o.rt, 1, result.DeletedCount, "delete %s", op.Key)
		}
	}
	for _, op := range ops {
		if op.Document != nil {
			_, err := copied.InsertOne(ctx, op.Document)
			require.NoError(o.rt, err)
		}
	}
	for n := range ops {
		op := ops[len(ops)-1-n]
		for _, diff := range op.Diffs {
			o.applyDiff(op.Key, diff)
		}
	}
}

func TestFoldedEventsDoWhatTheServerDid(t *testing.T) {
	checkAgainstServer(t, func(o oracle) {
		o.fill(`1`, `"a"`, `{"k": 1}`)
		commands := make([]string, 12)
		for n := range commands {
			commands[n] = model.Write(o.rt, "c")
		}

		o.applyOps(change.Fold(o.eventsOf(commands)))

		require.ElementsMatch(o.rt, o.documents("c"), o.documents("copy"))
	})
}

func TestCompactedDiffsDoWhatTheServerDid(t *testing.T) {
	checkAgainstServer(t, func(o oracle) {
		commands := o.drawUpdates()
		if rapid.Bool().Draw(o.rt, "inserted in the batch") {
			commands = append([]string{`{"insert": "c", "documents": [` + model.Document(o.rt, "1") + `]}`}, commands...)
		} else {
			o.fill("1")
		}

		o.applyOps(change.Fold(o.eventsOf(commands)))

		require.Equal(o.rt, o.documents("c"), o.documents("copy"))
	})
}

func TestASetDoesWhatItsDiffDid(t *testing.T) {
	sets := 0
	checkAgainstServer(t, func(o oracle) {
		o.fill("1")

		for _, event := range o.eventsOf(o.drawUpdates()) {
			if set, ok := change.AppendSet(nil, event.Body); ok && event.Kind == change.Update {
				sets++
				o.requireOneMatched(o.collection("db.copy").UpdateOne(o.t.Context(), event.Key, bson.Raw(set)))
			} else {
				o.applyOps(change.Fold([]*change.Event{event}))
			}
		}

		require.Equal(o.rt, o.documents("c"), o.documents("copy"))
	})
	require.NotZero(t, sets)
}

func TestIDsThatTheServerHoldsEqualShareALane(t *testing.T) {
	p := newPair(t)
	ids := append([]string{
		`0`, `0.0`, `{"$numberDecimal": "-0E+10"}`, `{"$numberDecimal": "NaN"}`, `{"$numberDecimal": "-Infinity"}`, `{"$numberLong": "1"}`,
		`{"$numberDecimal": "1.50"}`, `{"$numberDecimal": "9007199254740993"}`, `{"$numberLong": "9007199254740992"}`, `0.1`,
		`{"$numberDecimal": "0.1000000000000000055511151231257827"}`, `{"$numberDecimal": "10E+5999"}`, `"s"`, `"S"`, `"ś"`,
	}, idsOfEveryType...)
	var documents []string
	for _, id := range ids {
		// A server cannot collate a symbol.
		start := fmt.Sprintf(`{"symbol": %t, "id": `, strings.Contains(id, "$symbol"))
		documents = append(documents, start+id+`}`, start+`{"k": [`+id+`]}}`)
	}
	p.source.insert("db.c", documents...)

	for collation, collated := range map[string]bool{`"simple"`: false, `"en", "strength": 1`: true} {
		var groups []struct{ IDs []bson.RawValue }
		reply := p.source.do("db", fmt.Sprintf(`{"aggregate": "c", "cursor": {"batchSize": 1000}, "collation": {"locale": %s},
			"pipeline": [{"$match": {"$expr": {"$or": [%t, {"$not": "$symbol"}]}}},
				{"$group": {"_id": "$id", "ids": {"$push": "$id"}}}, {"$match": {"ids.1": {"$exists": true}}}]}`, collation, !collated))
		require.NoError(t, reply.Lookup("cursor", "firstBatch").Unmarshal(&groups))
		require.Greater(t, len(groups), 10)
		lane := func(id bson.RawValue) int {
			return change.Lane(bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value}, collated, 1<<20)
		}
		for _, group := range groups {
			for _, id := range group.IDs {
				require.Equal(t, lane(group.IDs[0]), lane(id), "%s and %s", group.IDs[0], id)
			}
		}
	}
}
