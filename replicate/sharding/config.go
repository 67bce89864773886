package sharding

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Sharded is a collection's entry in the config database. Its zero value is an unsharded collection.
type Sharded struct {
	Name   string      `bson:"_id"`
	UUID   bson.Binary `bson:"uuid"`
	Key    bson.Raw    `bson:"key"`
	Unique bool        `bson:"unique"`
}

// Chunk is a range of keys on one shard.
type Chunk struct {
	Min   bson.Raw `bson:"min"`
	Max   bson.Raw `bson:"max"`
	Shard string   `bson:"shard"`
}

// ZoneRange is a range of keys in one zone.
type ZoneRange struct {
	Namespace string   `bson:"ns"`
	Min       bson.Raw `bson:"min"`
	Max       bson.Raw `bson:"max"`
	Zone      string   `bson:"tag"`
}

// Shard is a shard and its zones.
type Shard struct {
	Name     string   `bson:"_id"`
	Zones    []string `bson:"tags"`
	Draining bool     `bson:"draining"`
	// TopologyTime is, on one of the shards, when the last was added or removed.
	TopologyTime bson.Timestamp `bson:"topologyTime"`
}

func readConfig[T Sharded | Chunk | ZoneRange | Shard | Settings](ctx context.Context, side *cluster.Cluster, name string, filter bson.M, order string) ([]T, error) {
	if !side.Info().Sharded {
		return nil, nil
	}
	docs, err := side.All(ctx, "config", cluster.Command("find", name).With(bson.M{
		"filter": filter, "sort": bson.M{order: 1}, "readConcern": bson.M{"level": "majority"},
	}))
	all := make([]T, len(docs))
	for n := 0; err == nil && n < len(docs); n++ {
		err = bson.Unmarshal(docs[n], &all[n])
	}
	return all, err
}

// Read says how a collection is sharded.
func Read(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (Sharded, error) {
	return readSharded(ctx, side, bson.M{"_id": ns.String()})
}

// Find is Read for a collection that may have been renamed since, or given a new UUID.
func Find(ctx context.Context, side *cluster.Cluster, ns change.Namespace, uuid change.UUID) (Sharded, error) {
	found, err := readSharded(ctx, side, bson.M{"uuid": uuid.Binary()})
	if err != nil || found.Key != nil {
		return found, err
	}
	return Read(ctx, side, ns)
}

func readSharded(ctx context.Context, side *cluster.Cluster, filter bson.M) (Sharded, error) {
	// A collection that has only been moved is listed too, as unsplittable.
	filter["unsplittable"] = bson.M{"$ne": true}
	found, err := readConfig[Sharded](ctx, side, "collections", filter, "_id")
	if err != nil || len(found) == 0 {
		return Sharded{}, err
	}
	return found[0], nil
}

// Shards lists the shards that take data, by name. A replica set counts as one.
func Shards(ctx context.Context, side *cluster.Cluster) ([]Shard, error) {
	if info := side.Info(); !info.Sharded {
		return []Shard{{Name: info.Name}}, nil
	}
	return readConfig[Shard](ctx, side, "shards", bson.M{"draining": bson.M{"$ne": true}}, "_id")
}

// AllShards lists a sharded cluster's shards, with those that are draining.
func AllShards(ctx context.Context, side *cluster.Cluster) ([]Shard, error) {
	return readConfig[Shard](ctx, side, "shards", bson.M{}, "_id")
}

// ZoneRanges lists the zone ranges of all collections.
func ZoneRanges(ctx context.Context, side *cluster.Cluster) ([]ZoneRange, error) {
	return readConfig[ZoneRange](ctx, side, "tags", bson.M{}, "ns")
}

// ZoneRangesOf lists the zone ranges of one collection.
func ZoneRangesOf(ctx context.Context, side *cluster.Cluster, ns string) ([]ZoneRange, error) {
	return readConfig[ZoneRange](ctx, side, "tags", bson.M{"ns": ns}, "min")
}

// Orphans counts the documents that shards hold outside their chunks: of a move under way, or left behind by one.
func Orphans(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (int64, error) {
	stats, err := side.Run(ctx, ns.DB, cluster.Command("collStats", ns.Name))
	var total int64
	for _, shard := range rawbson.Fields(stats.Lookup("shards").Value) {
		orphans, _ := bson.Raw(shard.Data).Lookup("numOrphanDocs").AsInt64OK()
		total += orphans
	}
	return total, err
}

const defaultChunkMB = 128

// Settings are those of a cluster's balancer.
type Settings struct {
	Stopped bool   `bson:"stopped"`
	Mode    string `bson:"mode"`
	Window  *struct {
		Start string `bson:"start"`
		Stop  string `bson:"stop"`
	} `bson:"activeWindow"`
	ChunkMB float64 `bson:"value"`
}

// ReadSettings returns the balancer's, or the chunk size, by its name in config.settings.
func ReadSettings(ctx context.Context, side *cluster.Cluster, name string) (Settings, error) {
	found, err := readConfig[Settings](ctx, side, "settings", bson.M{"_id": name}, "_id")
	if len(found) == 0 {
		return Settings{ChunkMB: defaultChunkMB}, err
	}
	return found[0], err
}

// AllSharded lists the sharded collections.
func AllSharded(ctx context.Context, side *cluster.Cluster) ([]Sharded, error) {
	return readConfig[Sharded](ctx, side, "collections", bson.M{"unsplittable": bson.M{"$ne": true}}, "_id")
}

// JumboChunks lists a collection's.
func JumboChunks(ctx context.Context, side *cluster.Cluster, collection Sharded) ([]Chunk, error) {
	return readConfig[Chunk](ctx, side, "chunks", bson.M{"uuid": collection.UUID, "jumbo": true}, "min")
}
