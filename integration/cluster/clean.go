package cluster

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const codeInterrupted = 11601

// Clean makes the cluster fit for another test: it clears failpoints, ends the
// transactions of killed clients, lifts a write block, and drops every database but the servers' own.
func (c *Cluster) Clean(ctx context.Context) error {
	for _, server := range c.Servers() {
		if err := server.clearFailpoints(ctx); err != nil {
			return err
		}
	}
	// The command can kill itself too.
	err := c.Client.Database("admin").RunCommand(ctx, bson.D{{Key: "killAllSessions", Value: bson.A{}}}).Err()
	if failure, ok := errors.AsType[mongo.CommandError](err); err != nil && (!ok || failure.Code != codeInterrupted) {
		return fmt.Errorf("kill sessions: %w", err)
	}
	if !c.options.Standalone {
		if err := c.Client.Database("admin").RunCommand(ctx, bson.D{{Key: "setUserWriteBlockMode", Value: 1}, {Key: "global", Value: false}}).Err(); err != nil {
			return fmt.Errorf("lift any write block: %w", err)
		}
	}
	names, err := c.Databases(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.Client.Database(name).Drop(ctx); err != nil {
			return fmt.Errorf("drop %s: %w", name, err)
		}
	}
	return nil
}

// Databases lists all but admin, config and local.
func (c *Cluster) Databases(ctx context.Context) ([]string, error) {
	return c.Client.ListDatabaseNames(ctx, bson.M{"name": bson.M{"$nin": bson.A{"admin", "config", "local"}}})
}

func (s *Server) clearFailpoints(ctx context.Context) (err error) {
	for _, failpoint := range s.failpoints.Range {
		err = errors.Join(err, failpoint.(*Failpoint).Clear(ctx))
	}
	return err
}
