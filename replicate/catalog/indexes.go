package catalog

import (
	"context"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// IndexNamed returns nil if there is none.
func IndexNamed(indexes []Spec, name string) Spec {
	if at := slices.IndexFunc(indexes, func(index Spec) bool { return index.Name() == name }); at >= 0 {
		return indexes[at]
	}
	return nil
}

// Suspended is an index as it stands until finalize. Lanes commit independently, so a value
// can be taken before it is freed; and the source's own TTL deletes arrive as events.
func Suspended(index Spec) Spec {
	if index.Flag("unique") {
		index = index.Without("unique")
	}
	return index.Without("prepareUnique", "expireAfterSeconds")
}

// ParkedExpiry is the longest that an index can have, 68 years. It suspends one without a rebuild, as collMod cannot remove an expiry.
const ParkedExpiry = math.MaxInt32

// WithoutParking returns the indexes of the copy as if those that are parked had no expiry.
func (c *Collection) WithoutParking(have []Spec) []Spec {
	for n, index := range have {
		if seconds, _ := index.Get("expireAfterSeconds").AsInt64OK(); c.ParksTTL && seconds == ParkedExpiry {
			have[n] = index.Without("expireAfterSeconds")
		}
	}
	return have
}

// Double returns the non-unique index that a unique one would be the same as once suspended, which a server refuses; or nil.
func (c *Collection) Double(index Spec) Spec {
	at := slices.IndexFunc(c.Indexes, func(other Spec) bool {
		return index.Flag("unique") && !other.Flag("unique") &&
			SameIndex(Suspended(index).Without("name", "hidden", "v"), Suspended(other).Without("name", "hidden", "v"))
	})
	if at < 0 {
		return nil
	}
	return c.Indexes[at]
}

// comparableIndex leaves out what has no effect, and what only spells out a default.
func comparableIndex(index Spec) Spec {
	index = newest().index(index).Portable().Without("ns", "background")
	for _, name := range []string{"key", "partialFilterExpression", "wildcardProjection", "weights"} {
		if index.Has(name) {
			index = index.With(name, byValue(index.Get(name)))
		}
	}
	if locale, _ := index.Get("collation", "locale").StringValueOK(); locale == "simple" {
		index = index.Without("collation")
	}
	for _, flag := range []string{"unique", "prepareUnique", "hidden", "sparse"} {
		if index.Flag(flag) {
			index = index.With(flag, LongValue(1))
		} else {
			index = index.Without(flag)
		}
	}
	return index
}

// byValue gives all numbers one type, as a server holds 1 and 1.0 equal.
func byValue(value bsoncore.Value) bsoncore.Value {
	if number, ok := value.AsFloat64OK(); ok && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
		return LongValue(int64(number))
	}
	if value.Type != bsoncore.TypeEmbeddedDocument && value.Type != bsoncore.TypeArray {
		return value
	}
	start, doc := bsoncore.AppendDocumentStart(nil)
	for name, inner := range rawbson.Fields(value.Data) {
		doc = bsoncore.AppendValueElement(doc, name, byValue(inner))
	}
	return bsoncore.Value{Type: value.Type, Data: rawbson.EndDocument(doc, start)}
}

// Ordinary says that every server takes the index.
func Ordinary(index Spec) bool {
	for _, direction := range rawbson.Fields(index.Sub("key")) {
		if !direction.IsNumber() {
			return false
		}
	}
	return len(index.Without("v", "key", "name", "ns", "background", "unique", "sparse", "hidden").Fields()) == 0
}

// SameIndex says that two specs have the same effect.
func SameIndex(a, b Spec) bool { return len(differences(comparableIndex(a), comparableIndex(b))) == 0 }

// WantedIndexes are the indexes that the copy should have.
func (c *Collection) WantedIndexes(final bool) []Spec {
	if final {
		return c.Indexes
	}
	var wanted []Spec
	for _, index := range c.Indexes {
		if c.Double(index) == nil {
			wanted = append(wanted, Suspended(index))
		}
	}
	return wanted
}

// Unwanted says that an index of the copy must go: the source has dropped it or has another by its name,
// or it is the shard key's own and has the fields of one of the source's. To be hidden or not makes no difference.
func (c *Collection) Unwanted(index Spec) bool {
	wanted := c.WantedIndexes(false)
	if IndexNamed(c.Indexes, index.Name()) != nil {
		return !SameButHidden(index, IndexNamed(wanted, index.Name()))
	}
	return slices.Contains(c.Deferred.DroppedIndexes, index.Name()) || Supports(index, c.TargetShardKey) &&
		slices.ContainsFunc(wanted, func(want Spec) bool { return SameButHidden(index.Without("name"), want.Without("name")) })
}

// SameButHidden is SameIndex, whether or not either is hidden.
func SameButHidden(a, b Spec) bool { return SameIndex(a.Without("hidden"), b.Without("hidden")) }

// IsSuspended says that the copy has an index in another form until finalize.
func IsSuspended(index Spec) bool { return !SameIndex(index, Suspended(index)) }

// Suspends says that the copy may lack some of the source's behaviour: unique, TTL, expiry or the cap.
func (c *Collection) Suspends() bool {
	return c.OnTarget() && !c.Shared && (c.Capped() || c.Options.Has("expireAfterSeconds") || slices.ContainsFunc(c.Indexes, IsSuspended))
}

// NeedsRestoring says that finalize has work to do on the copy.
func (c *Collection) NeedsRestoring() bool {
	return c.Suspends() || c.OnTarget() && !c.Shared && (c.IndexesPending || c.TargetShardKey != nil || c.ShardKey != nil)
}

// ListIndexes returns the finished secondary indexes, and whether any is being built.
func ListIndexes(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (finished []Spec, building bool, err error) {
	finished, builds, err := ListBuilds(ctx, side, ns)
	return finished, len(builds) > 0, err
}

// ListBuilds is ListIndexes with the indexes of each build.
func ListBuilds(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (finished []Spec, builds map[change.UUID][]Spec, err error) {
	docs, err := side.All(ctx, ns.DB, cluster.Command("listIndexes", ns.Name).With(bson.M{"includeBuildUUIDs": true}))
	builds = map[change.UUID][]Spec{}
	for _, doc := range docs {
		if spec, build := Spec(doc), change.UUIDOf(doc.Lookup("buildUUID")); build != NoUUID {
			builds[build] = append(builds[build], spec.Sub("spec").Without())
		} else if spec.Name() != "_id_" && !spec.Flag("clustered") {
			finished = append(finished, spec.Without())
		}
	}
	return finished, builds, err
}
