package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/process"
)

// Orders is the collection that an Application writes.
const Orders = "orders"

// IsBlocked recognizes a write that a cutover's block has refused.
func IsBlocked(err error) bool {
	const userWritesBlocked = 371
	refusal, refused := errors.AsType[mongo.ServerError](err)
	return refused && refusal.HasErrorCode(userWritesBlocked)
}

// Application inserts numbered orders one after another, and moves to another database when a shell command tells it to.
type Application struct {
	signal       string
	acknowledged atomic.Int64
	stop         context.CancelFunc
	ended        chan error
	// outage is zero until it has moved.
	outage atomic.Int64
}

// StartApplication writes to from, and tries a write that is blocked again.
func StartApplication(ctx context.Context, from, to *mongo.Database) (*Application, error) {
	dir, remove, err := process.TempDir("pcsm-application-")
	if err != nil {
		return nil, err
	}
	// Stopping cancels no write, whose outcome would then be unknown.
	running, stop := context.WithCancel(ctx)
	a := &Application{signal: filepath.Join(dir, "move"), stop: stop, ended: make(chan error, 1)}
	go func() { a.ended <- errors.Join(a.run(ctx, running, from, to), remove()) }()
	return a, nil
}

func (a *Application) run(ctx, running context.Context, from, to *mongo.Database) error {
	var lastOnOld time.Time
	for ; running.Err() == nil; time.Sleep(2 * time.Millisecond) {
		database := from
		if _, err := os.Stat(a.signal); err == nil {
			database = to
		}
		number := a.acknowledged.Load()
		if _, err := database.Collection(Orders).InsertOne(ctx, bson.D{{Key: "_id", Value: number}, {Key: "number", Value: number}}); IsBlocked(err) && database == from {
			continue
		} else if err != nil {
			return fmt.Errorf("order %d: %w", number, err)
		}
		if a.acknowledged.Add(1); database == from {
			lastOnOld = time.Now()
		} else {
			a.outage.CompareAndSwap(0, int64(time.Since(lastOnOld)))
		}
	}
	return nil
}

// MoveCommand is for pcsm's --exec.
func (a *Application) MoveCommand() string { return fmt.Sprintf(": > '%s'", a.signal) }

// Acknowledged counts the orders so far.
func (a *Application) Acknowledged() int64 { return a.acknowledged.Load() }

// Outage is from its last write before it moved to its first after, and zero until then.
func (a *Application) Outage() time.Duration { return time.Duration(a.outage.Load()) }

// AwaitMove returns once it has written to the other database.
func (a *Application) AwaitMove(ctx context.Context) error {
	return process.Poll(ctx, func() error {
		if a.Outage() == 0 {
			return errors.New("the application has not moved")
		}
		return nil
	})
}

// Stop returns once no write is in flight. It may be called again.
func (a *Application) Stop() error {
	a.stop()
	err := <-a.ended
	a.ended <- err
	return err
}
