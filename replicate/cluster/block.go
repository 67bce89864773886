package cluster

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/mnet"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"

	"pcsm/replicate/clock"
	"pcsm/replicate/rawbson"
)

const (
	blockCollection = "user_writes_critical_sections"
	bypassField     = "mayBypassWriteBlocking"
	blockNote       = "pcsm blocks writes"
)

// Answer is to a question that not every user may ask.
type Answer int

// Unknown is what a user without the privilege gets.
const (
	Unknown Answer = iota
	No
	Yes
)

func answer(yes bool) Answer {
	if yes {
		return Yes
	}
	return No
}

// BlocksWrites says whether the cluster refuses users' writes. To know takes the backup role.
func (c *Cluster) BlocksWrites(ctx context.Context) (Answer, error) {
	found, err := c.All(ctx, "config", Command("find", blockCollection))
	if err != nil && !Transient(err) {
		return Unknown, nil
	}
	return answer(len(found) > 0), err
}

// BlockWrites stops all users but those who may bypass the block. It also aborts their index builds.
func (c *Cluster) BlockWrites(ctx context.Context) error {
	// pcsm writes no data to a source, so only this no-op can show later whose block it is.
	if c.Info().HasOneOplog() {
		if _, err := c.Run(ctx, "admin", Command("appendOplogNote", 1).With(bson.M{"data": bson.M{"msg": blockNote}})); Transient(err) {
			return err
		}
	}
	return c.setWriteBlock(ctx, true)
}

// UnblockWrites changes nothing on a cluster that is not blocked.
func (c *Cluster) UnblockWrites(ctx context.Context) error { return c.setWriteBlock(ctx, false) }

func (c *Cluster) setWriteBlock(ctx context.Context, on bool) error {
	if c.Info().Sharded {
		// The caller's session is busy with the command.
		watching, stop := context.WithCancel(mongo.NewSessionContext(ctx, nil))
		defer stop()
		go c.breakDeadlocks(watching)
	}
	_, err := c.Run(ctx, "admin", Command("setUserWriteBlockMode", 1).With(bson.M{"global": on}))
	return err
}

// DeadlockActions are what it takes to block a sharded cluster safely while it runs transactions across shards.
var DeadlockActions = []string{"inprog", "killop"}

// breakDeadlocks ends a shard's wait for its exclusive lock, and the cluster then tries again. That lock waits for
// transactions, and those across shards need commands that queue behind it. Otherwise the cluster stands still until they time out.
func (c *Cluster) breakDeadlocks(ctx context.Context) {
	const lockWait = 75 * time.Millisecond
	for clock.Sleep(ctx, lockWait); ctx.Err() == nil; clock.Sleep(ctx, lockWait) {
		waiting, err := c.All(ctx, "admin", Command("aggregate", 1).With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
			{"$currentOp": bson.M{"allUsers": true}},
			{"$match": bson.M{"command._shardsvrSetUserWriteBlockMode": bson.M{"$exists": true}, "waitingForLock": true, "microsecs_running": bson.M{"$gt": lockWait.Microseconds() / 2}}},
		}}))
		for _, operation := range waiting {
			_, err = c.Run(ctx, "admin", Command("killOp", 1).With(bson.M{"op": operation.Lookup("opid")}))
		}
		if Denied(err) {
			return
		}
	}
}

// KillSession ends what one of this user's sessions is running.
func (c *Cluster) KillSession(ctx context.Context, id bson.Raw) error {
	_, err := c.Run(ctx, "admin", Doc{{Key: "killSessions", Value: []bson.Raw{id}}})
	return err
}

// BlockedByPCSM asks a blocked replica set's oplog.
func (c *Cluster) BlockedByPCSM(ctx context.Context) (Answer, error) {
	if !c.Info().HasOneOplog() {
		return Unknown, nil
	}
	last := func(filter bson.M) (at bson.Timestamp, err error) {
		found, err := c.All(ctx, "local", Command("find", "oplog.rs").With(bson.M{"filter": filter, "sort": bson.M{"$natural": -1}, "limit": 1}))
		if len(found) > 0 {
			at.T, at.I, _ = found[0].Lookup("ts").TimestampOK()
		}
		return at, err
	}
	blocked, err := last(bson.M{"op": "i", "ns": "config." + blockCollection})
	if blocked.IsZero() {
		if Transient(err) {
			return Unknown, err
		}
		return Unknown, nil
	}
	since := bson.Timestamp{T: blocked.T - uint32(time.Minute.Seconds())}
	previous, err := last(bson.M{"ts": bson.M{"$gte": since, "$lt": blocked}, "op": "d", "ns": "config." + blockCollection})
	if err != nil {
		return Unknown, err
	}
	if !previous.IsZero() {
		since = previous
	}
	noted, err := last(bson.M{"ts": bson.M{"$gte": since, "$lt": blocked}, "op": "n", "o.msg": blockNote})
	return answer(!noted.IsZero()), err
}

// ErrNoBypass is the one kind of cluster on which nobody can write through a block.
// A mongos passes the bypass on to its shards twice with some commands, and 8.0 then crashes.
var ErrNoBypass = errors.New("a sharded cluster without authentication cannot let pcsm alone write")

// BypassWriteBlock makes this client's writes pass a block, on a cluster without authentication.
// With authentication, that depends only on the user's privileges.
func (c *Cluster) BypassWriteBlock(ctx context.Context) error {
	if c.wire.bypasses.Load() {
		return nil
	}
	// With authentication, a server takes this field only from the cluster's own members.
	switch _, err := c.Run(ctx, "admin", Command("ping", 1).With(bson.M{bypassField: true})); {
	case Transient(err):
		return err
	case err == nil && c.Info().Sharded:
		return ErrNoBypass
	case err == nil:
		c.wire.bypasses.Store(true)
	}
	return nil
}

// bypass adds its field to every command. It stands where a compressor does, as the driver has no other place for that.
type bypass struct{ next mnet.Compressor }

func (b bypass) CompressWireMessage(message, dst []byte) ([]byte, error) {
	const headerBytes = 16 + 4 + 1 // With the flags, and the kind of the first section.
	if _, _, _, opcode, _, _ := wiremessage.ReadHeader(message); opcode != wiremessage.OpMsg {
		return append(dst, message...), nil
	}
	command, rest, ok := bsoncore.ReadDocument(message[headerBytes:])
	if !ok {
		return nil, errors.New("cannot add " + bypassField + " to a command")
	}
	longer := append(make([]byte, 0, len(message)+len(bypassField)+3), message[:headerBytes+len(command)-1]...)
	longer = append(rawbson.EndDocument(bsoncore.AppendBooleanElement(longer, bypassField, true), headerBytes), rest...)
	longer = bsoncore.UpdateLength(longer, 0, int32(len(longer)))
	if b.next == nil {
		return longer, nil
	}
	return b.next.CompressWireMessage(longer, dst)
}
