package cluster

import (
	"context"
	"time"

	"pcsm/replicate/clock"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Now returns a cluster time at or after every write acknowledged so far.
//
// A change stream is known to be complete up to a time only once it has seen
// something later. So Now writes a no-op to the oplog just after that time,
// where the user may; otherwise an idle server writes one every ten seconds.
func (c *Cluster) Now(ctx context.Context) (bson.Timestamp, error) {
	if c.WritesNotes() {
		command := Command("appendOplogNote", 1).With(bson.M{"data": bson.M{"msg": "pcsm"}}).Durable()
		reply, err := c.Run(ctx, "admin", command)
		if err == nil && !c.Info().HasOneOplog() {
			// The first notes bear each shard's own time. The second ones follow the latest of those.
			_, err = c.Run(ctx, "admin", command)
		}
		if err == nil {
			at, err := c.known(operationTime(reply))
			return clock.JustBefore(at), err
		}
		if Transient(err) {
			return bson.Timestamp{}, err
		}
		// A locked source, as under fsyncLock, soon takes no-ops again. A role may be granted later.
		pause := time.Minute
		if HasCode(err, lockFailed) {
			pause = time.Second
		}
		c.noNotesUntil.Store(new(time.Now().Add(pause)))
	}
	return c.LastWrite(ctx)
}

const lockFailed = 107

// WritesNotes is false for a while after the cluster has refused a no-op.
func (c *Cluster) WritesNotes() bool {
	until := c.noNotesUntil.Load()
	return until == nil || time.Now().After(*until)
}

// Committed returns the time of a replica set's newest oplog entry that a majority has.
func (c *Cluster) Committed(ctx context.Context) (bson.Timestamp, error) {
	hello, err := c.Run(ctx, "admin", Command("hello", 1))
	return committedIn(hello), err
}

func committedIn(hello bson.Raw) (at bson.Timestamp) {
	at.T, at.I, _ = hello.Lookup("lastWrite", "majorityOpTime", "ts").TimestampOK()
	return at
}

// LastWrite returns the time of the newest oplog entry, and writes nothing.
func (c *Cluster) LastWrite(ctx context.Context) (bson.Timestamp, error) {
	if !c.Info().HasOneOplog() {
		// Unlike hello, this makes a mongos hear from its shards.
		reply, err := c.Run(ctx, "admin", Command("listDatabases", 1).With(bson.M{"nameOnly": true}))
		if err != nil {
			return bson.Timestamp{}, err
		}
		return c.known(TimeOf(reply))
	}
	reply, err := c.Run(ctx, "admin", Command("hello", 1))
	if err != nil {
		return bson.Timestamp{}, err
	}
	return c.known(operationTime(reply))
}

// known refuses a reply without a time, which a server sends until it has its signing keys after a restart.
func (c *Cluster) known(at bson.Timestamp) (bson.Timestamp, error) {
	if at.IsZero() {
		return at, Unavailable("the " + c.Side + " has just started, and does not tell its cluster time yet")
	}
	return at, nil
}

// Settle is Now for a caller that has just read the catalog, which shows changes that a majority may not have yet.
// It fails if a replica set has had an election since Identify, as that may have rolled them back.
func (c *Cluster) Settle(ctx context.Context) (bson.Timestamp, error) {
	now, err := c.Now(ctx)
	if err != nil || !c.Info().HasOneOplog() {
		return now, err
	}
	const commitPoll = 5 * time.Millisecond
	for ; ; clock.Sleep(ctx, commitPoll) {
		hello, err := c.Run(ctx, "admin", Command("hello", 1))
		if err == nil && primaryOf(hello) != c.Info().Primary {
			err = Unavailable("the " + c.Side + " has had an election while its catalog was read")
		}
		if err != nil || !now.After(committedIn(hello)) {
			return now, err
		}
	}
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

// OplogEntry is what pcsm needs to know of an entry of the oplog.
type OplogEntry struct {
	Time bson.Timestamp
	Wall bson.DateTime
	// Initiating says that the replica set was initiated here.
	Initiating bool
}

// FirstOplogEntry returns the first entry at or after from.
// It is zero if there is none, or if the oplog cannot be read here.
func (c *Cluster) FirstOplogEntry(ctx context.Context, from bson.Timestamp) (OplogEntry, error) {
	if !c.Info().HasOneOplog() {
		return OplogEntry{}, nil
	}
	entries, err := c.All(ctx, "local", Command("find", "oplog.rs").With(bson.M{
		"filter": bson.M{"ts": bson.M{"$gte": from}}, "limit": 1, "singleBatch": true,
		"projection": bson.M{"ts": 1, "wall": 1, "initiating": bson.M{"$eq": bson.A{bson.A{"$op", "$o.msg"}, bson.A{"n", "initiating set"}}}},
	}))
	if HasCode(err, Unauthorized, CappedPositionLost) {
		return OplogEntry{}, nil
	}
	if err != nil || len(entries) == 0 {
		return OplogEntry{}, err
	}
	var entry OplogEntry
	entry.Time.T, entry.Time.I, _ = entries[0].Lookup("ts").TimestampOK()
	wall, _ := entries[0].Lookup("wall").DateTimeOK()
	entry.Wall = bson.DateTime(wall)
	entry.Initiating, _ = entries[0].Lookup("initiating").BooleanOK()
	return entry, nil
}

// ConfirmPrimary fails unless the server that answers is still backed by a majority, which then has all of its writes.
func (c *Cluster) ConfirmPrimary(ctx context.Context) error {
	_, err := c.All(ctx, StateDatabase, Command("find", "lease").With(bson.M{
		"filter": bson.M{"_id": "none"}, "readConcern": bson.M{"level": "linearizable"},
	}))
	if Denied(err) {
		return nil
	}
	return err
}
