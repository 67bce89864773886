package cluster

// These are the ways in which a replica set and a sharded cluster differ for the engine. Each says what holds of a replica set.

// KeepsUUIDs says that a collection has one UUID for life. Behind mongos, movePrimary and resharding
// change it, so a collection is known by its name, and a new UUID need not mean a drop.
func (i Info) KeepsUUIDs() bool { return !i.Sharded }

// CommitsAtOneTime says that a transaction's events share one cluster time, and that a snapshot has just those up to its own.
// Across shards they have several times, a snapshot can show them early, and a move's insert can come before its delete.
func (i Info) CommitsAtOneTime() bool { return !i.Sharded }

// HasOneOplog says that the oplog can be read, and that the stream is complete wherever it has come to its end.
// A mongos shows no oplog, and holds each shard's events back until every other shard has written something later.
func (i Info) HasOneOplog() bool { return !i.Sharded }

// ShowsMigrations says that a stream can be asked for the inserts of convertToCapped, which are marked like a chunk's.
// Behind mongos, a capped collection that is created or renamed must be cloned.
func (i Info) ShowsMigrations() bool { return !i.Sharded }

// GathersWrites says that writes to several collections had better share a bulkWrite, which came with 8.0, to save round trips.
func (i Info) GathersWrites() bool {
	return i.Distant() && i.RunsCommandsItself() && i.Features.AtLeast(Version{8})
}

// RunsCommandsItself says that a command is carried out as it was sent. A mongos cannot seek to a record,
// keeps asking its shards for batches of the first size, and sends an ordered bulkWrite one statement at a time.
func (i Info) RunsCommandsItself() bool { return !i.Sharded }
