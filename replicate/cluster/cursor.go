package cluster

import (
	"context"
	"errors"
	"time"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
)

// Cursor hands out a server's replies whole, without copying or decoding their documents.
type Cursor struct {
	cluster *Cluster
	name    string
	cursor  *mongo.Cursor
	batches *driver.BatchCursor
}

type sparingKey struct{}

// Sparing says whether the cursors of a context may be served by the member that the user's readPreference chooses.
// That can be behind, so each such read must name the time that it needs.
func Sparing(ctx context.Context, spares bool) context.Context {
	return context.WithValue(ctx, sparingKey{}, spares)
}

// SparesPrimary says that the user has chosen another member to read from.
func (c *Cluster) SparesPrimary() bool { return c.reads != nil }

// Open runs a command that returns a cursor.
func (c *Cluster) Open(ctx context.Context, db string, command Doc) (*Cursor, error) {
	reads := readpref.Primary()
	if spares, _ := ctx.Value(sparingKey{}).(bool); spares && c.reads != nil {
		reads = c.reads
	}
	cursor, err := c.Client.Database(db).RunCommandCursor(ctx, bson.D(command), options.RunCmd().SetReadPreference(reads))
	if err != nil {
		return nil, c.blame(command[0].Key, err)
	}
	batches := mongo.BatchCursorFromCursor(cursor) //nolint:staticcheck // The only way to whole replies and to a varying await time.
	return &Cursor{cluster: c, name: command[0].Key, cursor: cursor, batches: batches}, nil
}

// All runs a command that returns a cursor, and reads it to the end.
func (c *Cluster) All(ctx context.Context, db string, command Doc) ([]bson.Raw, error) {
	cursor, err := c.Open(ctx, db, command)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	var all []bson.Raw
	for {
		docs, err := cursor.Next(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, docs...)
		if cursor.Exhausted() {
			return all, nil
		}
	}
}

// Next returns the documents of the next reply, which may have none.
func (c *Cursor) Next(ctx context.Context) ([]bson.Raw, error) {
	if !c.batches.Next(ctx) {
		return nil, c.cluster.blame(c.name, c.batches.Err())
	}
	list := c.batches.Batch().List
	var docs []bson.Raw
	for rest := list[4 : len(list)-1]; len(rest) > 0; {
		element, after, ok := bsoncore.ReadElement(rest)
		if !ok {
			return nil, errors.New("the " + c.cluster.Side + " sent a malformed reply")
		}
		docs = append(docs, element.Value().Data)
		rest = after
	}
	return docs, nil
}

// Exhausted says that the reply last returned was the final one.
func (c *Cursor) Exhausted() bool { return c.batches.ID() == 0 }

// Fit sizes later replies at about the given bytes and at most the given count, judging by docs.
// It returns their new count, or zero if there are no docs to judge by.
func (c *Cursor) Fit(docs []bson.Raw, bytes, most int) (count int) {
	if size := rawbson.Size(docs); size > 0 {
		count = max(1, min(most, bytes*len(docs)/size))
		c.Limit(count)
	}
	return count
}

// Limit sets the most documents of later replies.
func (c *Cursor) Limit(count int) { c.batches.SetBatchSize(int32(count)) }

// Await sets how long the server waits for a change before it replies with none.
func (c *Cursor) Await(wait time.Duration) { c.batches.SetMaxAwaitTime(wait) }

// ResumeToken is the post-batch token of the reply last returned.
func (c *Cursor) ResumeToken() bson.Raw { return bson.Raw(c.batches.PostBatchResumeToken()) }

// Close frees the cursor. If the server does not hear of it, the cursor times out there.
func (c *Cursor) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond+2*c.cluster.Info().RoundTrip)
	defer cancel()
	_ = c.cursor.Close(ctx)
}
