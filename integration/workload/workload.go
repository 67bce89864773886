// Package workload fills a source with data, and keeps writing to it.
package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// Workload describes a database and the writes to it. The zero value is a small one.
//
// The database has the collection Items, which takes every kind of write, and a
// bank, whose transfers are transactions that keep its total the same.
type Workload struct {
	// Seed fixes each writer's operations, though not how the writers interleave.
	Seed uint64
	// Database is by default "shop".
	Database string
	// Documents is the number of items loaded, by default 500.
	Documents int
	// Writers is by default 2, and Rate, the operations a second of all together, 200.
	Writers, Rate int
	// MaxOperations bounds a writer that is never stopped. By default 100,000.
	MaxOperations int
}

// Items is the name of the collection that takes every kind of write.
const Items = "items"

// padding makes a document large enough that the server logs its updates as deltas.
var padding = strings.Repeat("x", 2048)

func (w Workload) database(client *mongo.Client) *mongo.Database {
	return client.Database(cmp.Or(w.Database, "shop"))
}

func (w Workload) documents() int { return cmp.Or(w.Documents, 500) }

// Load creates the collections with their first documents.
func (w Workload) Load(ctx context.Context, client *mongo.Client) error {
	random := rand.New(rand.NewPCG(w.Seed, 0))
	items := make([]bson.D, w.documents())
	for id := range items {
		items[id] = newItem(random, id)
	}
	collection := w.database(client).Collection(Items)
	if _, err := collection.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"count": 1}}); err != nil {
		return fmt.Errorf("index the items: %w", err)
	}
	if _, err := collection.InsertMany(ctx, items); err != nil {
		return fmt.Errorf("load the items: %w", err)
	}
	return openAccounts(ctx, w.database(client))
}

// Writer is a workload's writes in progress.
type Writer struct {
	operations atomic.Int64
	stop       context.CancelFunc
	writers    errgroup.Group
}

// Start begins to write to a database that Load has filled.
func (w Workload) Start(ctx context.Context, client *mongo.Client) *Writer {
	// Stopping cancels no write, whose outcome would then be unknown.
	running, stop := context.WithCancel(ctx)
	writer := &Writer{stop: stop}
	limiter := rate.NewLimiter(rate.Limit(cmp.Or(w.Rate, 200)), 1)
	for number := range cmp.Or(w.Writers, 2) {
		random := rand.New(rand.NewPCG(w.Seed, uint64(number)+1))
		writer.writers.Go(func() error {
			for writer.Operations() < int64(cmp.Or(w.MaxOperations, 100_000)) && limiter.Wait(running) == nil {
				if err := w.write(ctx, client, random); err != nil && !isFailover(err) && !IsBlocked(err) {
					return fmt.Errorf("workload with seed %d: %w", w.Seed, err)
				}
				writer.operations.Add(1)
			}
			return nil
		})
	}
	return writer
}

// Operations counts the writes so far. A transaction is one.
func (w *Writer) Operations() int64 { return w.operations.Load() }

// Wait returns when the writer has stopped or reached MaxOperations.
func (w *Writer) Wait() error { return w.writers.Wait() }

// Stop returns once no write is in flight.
func (w *Writer) Stop() error {
	w.stop()
	return w.Wait()
}

// isFailover recognizes the errors of a source that a test is disrupting.
// Whether such a write happened does not matter: the source is right either way.
func isFailover(err error) bool {
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return mongo.IsNetworkError(err) || ok && labeled.HasErrorLabel("RetryableWriteError")
}
