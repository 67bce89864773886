package cluster

import (
	"context"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// JustBefore is the latest cluster time before t.
func JustBefore(t bson.Timestamp) bson.Timestamp {
	if t.I == 0 {
		return bson.Timestamp{T: t.T - 1, I: math.MaxUint32}
	}
	return bson.Timestamp{T: t.T, I: t.I - 1}
}

// JustAfter is the earliest cluster time after t.
func JustAfter(t bson.Timestamp) bson.Timestamp {
	if t.I == math.MaxUint32 {
		return bson.Timestamp{T: t.T + 1}
	}
	return bson.Timestamp{T: t.T, I: t.I + 1}
}

// Latest is the later of two cluster times.
func Latest(a, b bson.Timestamp) bson.Timestamp {
	if a.After(b) {
		return a
	}
	return b
}

// Now returns a cluster time at or after every write acknowledged so far.
//
// A change stream is known to be complete up to a time only once it has seen
// something later. So Now writes a no-op to the oplog just after that time,
// where the user may; otherwise an idle server writes one every ten seconds.
func (c *Cluster) Now(ctx context.Context) (bson.Timestamp, error) {
	if c.WritesNotes() {
		command := Command("appendOplogNote", 1).With(bson.M{"data": bson.M{"msg": "pcsm"}}).Durable()
		reply, err := c.Run(ctx, "admin", command)
		if err == nil && c.Info().Sharded {
			// The first notes bear each shard's own time. The second ones follow the latest of those.
			_, err = c.Run(ctx, "admin", command)
		}
		if err == nil {
			return JustBefore(operationTime(reply)), nil
		}
		if Transient(err) {
			return bson.Timestamp{}, err
		}
		c.notesRefused.Store(true)
	}
	return c.LastWrite(ctx)
}

// WritesNotes is true until the cluster has refused a no-op.
func (c *Cluster) WritesNotes() bool { return !c.notesRefused.Load() }

// LastWrite returns the time of the newest oplog entry, and writes nothing.
func (c *Cluster) LastWrite(ctx context.Context) (bson.Timestamp, error) {
	if c.Info().Sharded {
		// Unlike hello, this makes a mongos hear from its shards.
		reply, err := c.Run(ctx, "admin", Command("listDatabases", 1).With(bson.M{"nameOnly": true}))
		return TimeOf(reply), err
	}
	reply, err := c.Run(ctx, "admin", Command("hello", 1))
	return operationTime(reply), err
}

// TimeOf is the cluster time of a reply or of a session.
func TimeOf(holder bson.Raw) bson.Timestamp {
	t, i, _ := holder.Lookup("$clusterTime", "clusterTime").TimestampOK()
	return bson.Timestamp{T: t, I: i}
}

func operationTime(reply bson.Raw) bson.Timestamp {
	t, i, _ := reply.Lookup("operationTime").TimestampOK()
	return bson.Timestamp{T: t, I: i}
}

// FirstOplogEntry returns the time of the first entry at or after from.
// It is zero if there is none, or if the oplog cannot be read here.
func (c *Cluster) FirstOplogEntry(ctx context.Context, from bson.Timestamp) (bson.Timestamp, error) {
	if c.Info().Sharded {
		return bson.Timestamp{}, nil
	}
	entries, err := c.All(ctx, "local", Command("find", "oplog.rs").With(bson.M{
		"filter": bson.M{"ts": bson.M{"$gte": from}}, "projection": bson.M{"ts": 1}, "limit": 1, "singleBatch": true,
	}))
	if HasCode(err, Unauthorized, CappedPositionLost) {
		return bson.Timestamp{}, nil
	}
	if err != nil || len(entries) == 0 {
		return bson.Timestamp{}, err
	}
	t, i, _ := entries[0].Lookup("ts").TimestampOK()
	return bson.Timestamp{T: t, I: i}, nil
}

// ConfirmPrimary fails unless the server that answers is still backed by a majority.
func (c *Cluster) ConfirmPrimary(ctx context.Context) error {
	_, err := c.All(ctx, StateDatabase, Command("find", "lease").With(bson.M{
		"filter": bson.M{"_id": "none"}, "readConcern": bson.M{"level": "linearizable"},
	}))
	if Denied(err) {
		return nil
	}
	return err
}

// Sleep waits on this process's clock, and returns early if ctx ends.
func Sleep(ctx context.Context, wait time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
}
