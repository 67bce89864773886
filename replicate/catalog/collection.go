// Package catalog is what is known of the source's collections, and of their copies on the target. It writes nothing.
//
// The source cannot be listed at a snapshot. So what is learnt by asking it carries the time SettlesAt,
// by which the answer was given. The stream's schema events are replayed over that knowledge, and the
// target is shaped by it only once the stream has passed that time.
package catalog

import (
	"encoding/hex"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/query"
	"pcsm/replicate/selection"
)

// NoUUID is what a view has.
var NoUUID change.UUID

// Collection is a collection or view of the source.
type Collection struct {
	Key        string     `bson:"_id"`
	SourceName SourceName `bson:",inline"`
	// Renamed is the name of its copy, if that is another.
	Renamed change.Namespace `bson:"renamed,omitempty"`
	// Where is the query of --where, as it was given.
	Where query.Query `bson:"where,omitempty"`
	// Shared says that its copy is the target's own collection, which has others' documents too. pcsm then changes nothing of its definition.
	Shared bool `bson:"shared,omitempty"`
	// Source is zero for a view.
	Source change.UUID `bson:"source"`
	// Former are UUIDs that it has had on a sharded source. Readable is the one
	// that the source last showed for it, which during a movePrimary is still the old one.
	Former   []change.UUID `bson:"former,omitempty"`
	Readable change.UUID   `bson:"readable"`

	Phase Phase `bson:"phase"`
	// Target is the UUID of its copy, while it is OnTarget.
	Target change.UUID `bson:"target"`
	// Replaces allows its copy to take the place of documents that pcsm did not write.
	Replaces bool `bson:"replaces,omitempty"`
	// Unsuspended says that its copy was the target's own, and may still have unique and TTL behaviour.
	Unsuspended bool `bson:"unsuspended,omitempty"`
	// ParksTTL says that a TTL index of its copy has been given [ParkedExpiry].
	ParksTTL bool `bson:"parksTtl,omitempty"`
	// SkipReason is why it is not copied.
	SkipReason string `bson:"skipped,omitempty"`

	Description Description    `bson:"description"`
	SettlesAt   bson.Timestamp `bson:"settlesAt"`
	Options     Spec           `bson:"options"`
	Indexes     []Spec         `bson:"indexes"`
	// DroppedLater are indexes that the last description lacked, and whose drop the stream has yet to bring.
	DroppedLater []Spec `bson:"droppedLater,omitempty"`
	Size         int64  `bson:"size"`
	Count        int64  `bson:"count"`

	// Translations say how Options and Indexes differ from the source's own.
	Translations []string `bson:"translations,omitempty"`
	// ShardKey and UniqueKey are the source's.
	ShardKey  Spec `bson:"shardKey,omitempty"`
	UniqueKey bool `bson:"uniqueKey,omitempty"`
	// TargetShardKey is the target's, and FirstTargetShardKey what that was before it was refined.
	TargetShardKey      Spec `bson:"targetShardKey,omitempty"`
	FirstTargetShardKey Spec `bson:"firstTargetShardKey,omitempty"`

	// IndexesPending says that its copy awaits an index build, and with it whatever is Deferred.
	IndexesPending bool     `bson:"indexesPending,omitempty"`
	Deferred       Deferred `bson:",inline"`
	// Building names the indexes that the target was last seen to be building. AbortedBuilds counts those builds that then vanished.
	Building      []string `bson:"building,omitempty"`
	AbortedBuilds int      `bson:"abortedBuilds,omitempty"`
	// Inconsistent are the indexes that only some of the source's shards had when it was last asked.
	Inconsistent []IndexFault `bson:"inconsistent,omitempty"`
	// RestoredBy names the request to finalize that has dealt with it, or is LetGo.
	RestoredBy string       `bson:"restoredBy,omitempty"`
	Unrestored []IndexFault `bson:"unrestored,omitempty"`
}

// Deferred are schema changes that a build keeps the target from taking, and that no write depends on.
type Deferred struct {
	DroppedIndexes []string `bson:"droppedIndexes,omitempty"`
	// Options are fields of collMod.
	Options Spec `bson:"deferredOptions,omitempty"`
}

// Empty says that nothing is deferred.
func (d Deferred) Empty() bool { return len(d.DroppedIndexes)+len(d.Options.Fields()) == 0 }

// IndexFault is an index that finalize could not restore.
type IndexFault struct {
	Name string `bson:"name"`
	// Keys is Extended JSON.
	Keys   string `bson:"keys"`
	Reason string `bson:"reason"`
	// Inconsistent says that it was never tried, since the source's shards disagree on it.
	Inconsistent bool `bson:"inconsistent,omitempty"`
}

// NewCollection returns the entry of one that the target does not have yet.
func NewCollection(selected selection.Selection, ns change.Namespace, uuid change.UUID, options Spec) *Collection {
	c := &Collection{Key: keyOf(ns, uuid), Phase: Absent, Source: uuid, Readable: uuid, Options: options.Without()}
	c.Name(ns, selected)
	c.Shared = selected.AmongOthers && c.Query() != nil
	c.judge()
	return c
}

func keyOf(ns change.Namespace, uuid change.UUID) string {
	if uuid == NoUUID {
		return "view:" + ns.String()
	}
	return hex.EncodeToString(uuid[:])
}

// IsView says that it has no documents of its own.
func (c *Collection) IsView() bool { return c.Source == NoUUID }

// Capped says that its documents have an order, and cannot be written in transactions.
func (c *Collection) Capped() bool { return c.Options.Flag("capped") }

// Collated says that it may hold different strings equal.
func (c *Collection) Collated() bool { return c.Options.Has("collation") }

// Clustered says that it has no separate _id index.
func (c *Collection) Clustered() bool { return c.Options.Has("clusteredIndex") }

// TimeSeries says that its documents are the buckets of a time series.
func (c *Collection) TimeSeries() bool { return c.Options.Has("timeseries") }
