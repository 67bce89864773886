// Package catalog tracks the source's collections by UUID, and makes their twins on the target.
//
// The source cannot be listed at a snapshot. So what is learnt by asking it
// carries the time SettlesAt, by which the answer was given. The stream's
// schema events are replayed over that knowledge, and the target is shaped
// by it only once the stream has passed that time.
//
// Schema changes cannot be fenced by a transaction. Each is idempotent, is
// pinned to the target's UUID where the server allows it, and follows a check
// of the lease.
package catalog

import (
	"encoding/hex"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

// NoUUID is what a view has.
var NoUUID change.UUID

// Collection is a collection or view of the source.
type Collection struct {
	Key              string `bson:"_id"`
	change.Namespace `bson:",inline"`
	// Source is zero for a view.
	Source change.UUID `bson:"source"`
	// Former are UUIDs that it has had on a sharded source. Readable is the one
	// that the source last showed for it, which during a movePrimary is still the old one.
	Former   []change.UUID `bson:"former,omitempty"`
	Readable change.UUID   `bson:"readable"`

	// Created says that the target has it, under the UUID Target.
	Created bool        `bson:"created"`
	Target  change.UUID `bson:"target"`
	// Stale says that the target's twin has missed events, and takes none until repair reaches it.
	Stale bool `bson:"stale,omitempty"`
	// Replaces allows it to take the place of documents that pcsm did not write.
	Replaces bool `bson:"replaces,omitempty"`
	// Skipped is why it is not copied.
	Skipped string `bson:"skipped,omitempty"`

	// Described says that all of Options is current. Its cap and its expiry always are.
	Described bool           `bson:"described"`
	SettlesAt bson.Timestamp `bson:"settlesAt"`
	// Gone says that the source no longer had it when asked.
	Gone    bool   `bson:"gone,omitempty"`
	Options Spec   `bson:"options"`
	Indexes []Spec `bson:"indexes"`
	Size    int64  `bson:"size"`
	Count   int64  `bson:"count"`

	// ShardKey and UniqueKey are the source's.
	ShardKey  Spec `bson:"shardKey,omitempty"`
	UniqueKey bool `bson:"uniqueKey,omitempty"`
	// TargetShardKey is the target's, and FirstTargetShardKey what that was before it was refined.
	TargetShardKey      Spec `bson:"twinKey,omitempty"`
	FirstTargetShardKey Spec `bson:"firstKey,omitempty"`
	// Unarranged says that the twin is yet to be sharded and spread, and takes no documents until then.
	Unarranged bool `bson:"unarranged,omitempty"`

	IndexesPending bool `bson:"indexesPending,omitempty"`
	// Inconsistent are the indexes that only some of the source's shards had when it was last asked.
	Inconsistent []IndexFault `bson:"inconsistent,omitempty"`
	// RestoredBy names the request to finalize that has dealt with it, or is LetGo.
	RestoredBy string       `bson:"restoredBy,omitempty"`
	Unrestored []IndexFault `bson:"unrestored,omitempty"`
}

// IndexFault is an index that finalize could not restore.
type IndexFault struct {
	Name string `bson:"name"`
	// Keys is Extended JSON.
	Keys   string `bson:"keys"`
	Reason string `bson:"reason"`
	// Inconsistent says that it was never tried, since the source's shards disagree on it.
	Inconsistent bool `bson:"inconsistent,omitempty"`
}

func newCollection(ns change.Namespace, uuid change.UUID, options Spec) *Collection {
	c := &Collection{Key: keyOf(ns, uuid), Namespace: ns, Source: uuid, Readable: uuid, Options: options.Without()}
	c.judge()
	return c
}

func keyOf(ns change.Namespace, uuid change.UUID) string {
	if uuid == NoUUID {
		return "view:" + ns.String()
	}
	return hex.EncodeToString(uuid[:])
}

// judge decides whether the collection can be copied.
func (c *Collection) judge() {
	switch {
	case c.Options.Has("encryptedFields") || strings.HasPrefix(c.Name, "enxcol_."):
		c.Skipped = "Queryable Encryption"
	case c.Name == "system.js":
		c.Skipped = "stored functions"
	}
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

func (c *Collection) twin() Listed { return Listed{Namespace: c.Namespace, UUID: c.Target} }

// Visible is the namespace by which users know it.
func (c *Collection) Visible() change.Namespace { return Visible(c.Namespace) }

// Visible gives the name of a time series for that of its buckets.
func Visible(ns change.Namespace) change.Namespace {
	ns.Name = strings.TrimPrefix(ns.Name, selection.BucketsPrefix)
	return ns
}

// creationOptions are those that the create command takes. Expiry is suspended until finalize.
func creationOptions(options Spec) Spec {
	options = options.portable().Without("uuid", "temp", "idIndex", "autoIndexId", "recordIdsReplicated", "expireAfterSeconds")
	series := options.Sub("timeseries")
	if series == nil {
		return options
	}
	// The server derives these.
	if series.Has("granularity") {
		series = series.Without("bucketMaxSpanSeconds", "bucketRoundingSeconds")
	}
	return options.With("timeseries", series.value()).Without("validator", "clusteredIndex")
}

// comparableOptions leaves out whatever only spells out a default.
func comparableOptions(options Spec, withExpiry bool) Spec {
	plain := creationOptions(options)
	if expiry := options.Get("expireAfterSeconds"); withExpiry && expiry.Type != 0 {
		plain = plain.With("expireAfterSeconds", expiry)
	}
	for name, value := range rawbson.Fields(defaultOptions) {
		if plain.Get(name).Equal(value) {
			plain = plain.Without(name)
		}
	}
	if plain.Has("timeseries") {
		plain = plain.Without("storageEngine") // Some versions keep flags of their own there.
	}
	return plain
}
