package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/invoke"
)

// commitLog tells from a target's checkpoints when each term committed.
type commitLog struct {
	checkpoints *mongo.Collection
	// openedAt and firstTerm are the target's time and the checkpoints' term at the opening.
	openedAt  bson.Timestamp
	firstTerm int64
}

// checkpoint has the fields that a takeover and a commit change.
type checkpoint struct{ Term, Commits int64 }

func openCommitLog(ctx context.Context, target *mongo.Client) (*commitLog, error) {
	db := target.Database("percona_clustersync_mongodb")
	l := &commitLog{checkpoints: db.Collection("checkpoints")}
	reply, err := db.RunCommand(ctx, bson.M{"ping": 1}).Raw()
	if err != nil {
		return nil, err
	}
	total, err := l.total(ctx)
	l.firstTerm = total.Term
	return l, errors.Join(err, reply.Lookup("operationTime").Unmarshal(&l.openedAt))
}

// total is the term that every checkpoint has reached, and the commits of all.
func (l *commitLog) total(ctx context.Context) (total checkpoint, err error) {
	cursor, err := l.checkpoints.Aggregate(ctx, []bson.M{
		{"$match": bson.M{"session": bson.M{"$exists": true}}}, // A slot that is out of use keeps an old term.
		{"$group": bson.M{"_id": nil, "term": bson.M{"$min": "$term"}, "commits": bson.M{"$sum": "$commits"}}},
	})
	if err != nil {
		return total, err
	}
	defer cursor.Close(ctx)
	if cursor.Next(ctx) {
		err = cursor.Decode(&total)
	}
	return total, cmp.Or(err, cursor.Err())
}

// awaitCommit returns the term of the holder, once that is above after and has committed.
// It polls, because a change stream would slow the target by unwinding every batch.
func (l *commitLog) awaitCommit(ctx context.Context, holder *invoke.Invocation, after int64) (int64, error) {
	var previous checkpoint
	err := await(ctx, func() (bool, error) {
		now, err := l.total(ctx)
		committed := previous.Term > after && now.Commits > previous.Commits
		previous = now
		return committed, errors.Join(err, stillRunning(holder))
	})
	return previous.Term, err
}

// around reads back the times of a term's last commit and of the first commit after it.
func (l *commitLog) around(ctx context.Context, term int64) (last, next time.Time, err error) {
	stream, err := l.checkpoints.Watch(ctx, mongo.Pipeline{}, options.ChangeStream().SetStartAtOperationTime(&l.openedAt))
	if err != nil {
		return last, next, err
	}
	defer stream.Close(ctx)
	superseded := map[string]bool{}
	for stream.Next(ctx) {
		var event struct {
			WallTime    time.Time `bson:"wallTime"`
			DocumentKey bson.Raw  `bson:"documentKey"`
			Update      struct {
				Fields checkpoint `bson:"updatedFields"`
			} `bson:"updateDescription"`
		}
		if err := stream.Decode(&event); err != nil {
			return last, next, err
		}
		switch key, changed := string(event.DocumentKey), event.Update.Fields; {
		case changed.Term > term:
			superseded[key] = true
		case changed.Commits > 0 && superseded[key]:
			return last, event.WallTime, nil
		case changed.Commits > 0:
			last = event.WallTime
		}
	}
	return last, next, stream.Err()
}
