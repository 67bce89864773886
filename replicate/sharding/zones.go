package sharding

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Arranger lays collections out on a sharded target. All that it does is idempotent.
type Arranger struct {
	Source, Target *cluster.Cluster
	Layout         LayoutOptions
	// Admin runs a command on the target's admin database, after a check of the lease.
	Admin func(context.Context, cluster.Doc) error
}

// Place returns the target's shards for a zone: those given, else those already
// in a zone of that name, else the namesakes of all its shards on the source.
func (o LayoutOptions) Place(zone string, source, target []Shard) ([]string, error) {
	has := func(name string) bool {
		return slices.ContainsFunc(target, func(shard Shard) bool { return shard.Name == name })
	}
	if given := o.shardsOf(zone); given != nil {
		if at := slices.IndexFunc(given, func(name string) bool { return !has(name) }); at >= 0 {
			return nil, fmt.Errorf("the zone %q cannot be placed: the target has no shard %q", zone, given[at])
		}
		for _, name := range inZone(zone, target) {
			if !slices.Contains(given, name) {
				return nil, fmt.Errorf("the zone %q cannot be placed on just %q: the target's shard %q is in it too", zone, given, name)
			}
		}
		return given, nil
	}
	if placed := inZone(zone, target); len(placed) > 0 && !slices.Contains(o.ByName, zone) {
		return placed, nil
	}
	namesakes := inZone(zone, source)
	if len(namesakes) == 0 || slices.ContainsFunc(namesakes, func(name string) bool { return !has(name) }) {
		if placed := inZone(zone, target); len(placed) > 0 {
			return placed, nil // A person has placed it since.
		}
		names := make([]string, len(target))
		for n, shard := range target {
			names[n] = shard.Name
		}
		return nil, fmt.Errorf("the zone %q cannot be placed: none of the target's shards %q is in it, "+
			"and they are not named as its shards on the source, %q", zone, names, namesakes)
	}
	return namesakes, nil
}

// NotingZonesByName returns the layout with ByName set, for a replication that is about to begin.
func (o LayoutOptions) NotingZonesByName(source, target []Shard) LayoutOptions {
	for _, shard := range source {
		for _, zone := range shard.Zones {
			if o.shardsOf(zone) == nil && len(inZone(zone, target)) == 0 && !slices.Contains(o.ByName, zone) {
				o.ByName = append(o.ByName, zone)
			}
		}
	}
	return o
}

func inZone(zone string, shards []Shard) []string {
	var names []string
	for _, shard := range shards {
		if slices.Contains(shard.Zones, zone) {
			names = append(names, shard.Name)
		}
	}
	return names
}

// CopyZones gives the copy the source's zone ranges and no others. It says whether there are any.
func (a Arranger) CopyZones(ctx context.Context, from Sharded, ns change.Namespace, key []byte) (bool, error) {
	wanted, err := ZoneRangesOf(ctx, a.Source, from.Name)
	if err != nil {
		return false, err
	}
	// The source's key may already be refined.
	for n := range wanted {
		wanted[n].Min, wanted[n].Max = boundUnder(key, wanted[n].Min), boundUnder(key, wanted[n].Max)
	}
	wanted = slices.DeleteFunc(wanted, func(r ZoneRange) bool { return bytes.Equal(r.Min, r.Max) })
	have, err := ZoneRangesOf(ctx, a.Target, ns.String())
	if err != nil {
		return false, err
	}
	among := func(ranges []ZoneRange, r ZoneRange) bool {
		return slices.ContainsFunc(ranges, func(other ZoneRange) bool {
			return other.Zone == r.Zone && bytes.Equal(other.Min, r.Min) && bytes.Equal(other.Max, r.Max)
		})
	}
	// Every zone is placed before any range changes, so that one that cannot be leaves the old rules whole.
	placed := map[string]bool{}
	for _, r := range wanted {
		if !placed[r.Zone] {
			if err := a.placeZone(ctx, r.Zone); err != nil {
				return false, err
			}
			placed[r.Zone] = true
		}
	}
	update := cluster.Command("updateZoneKeyRange", ns.String())
	for _, r := range have {
		if err == nil && !among(wanted, r) {
			err = a.Admin(ctx, update.With(bson.M{"min": r.Min, "max": r.Max, "zone": nil}))
		}
	}
	for _, r := range wanted {
		if err == nil && !among(have, r) {
			err = a.Admin(ctx, update.With(bson.M{"min": r.Min, "max": r.Max, "zone": r.Zone}))
		}
	}
	return len(wanted) > 0, err
}

// boundUnder cuts a bound down to the fields of key.
func boundUnder(key []byte, bound bson.Raw) bson.Raw {
	cut := bsoncore.NewDocumentBuilder()
	for field := range rawbson.Fields(key) {
		cut.AppendValue(field, bsoncore.Document(bound).Lookup(field))
	}
	return bson.Raw(cut.Build())
}

// BothShards lists the shards of both sides.
func BothShards(ctx context.Context, source, target *cluster.Cluster) (ofSource, ofTarget []Shard, err error) {
	if ofSource, err = Shards(ctx, source); err == nil {
		ofTarget, err = Shards(ctx, target)
	}
	return ofSource, ofTarget, err
}

func (a Arranger) placeZone(ctx context.Context, zone string) error {
	source, target, err := BothShards(ctx, a.Source, a.Target)
	if err != nil {
		return err
	}
	names, err := a.Layout.Place(zone, source, target)
	if err != nil {
		return fmt.Errorf("%w; add a shard of the target to it with addShardToZone", err)
	}
	for _, name := range names {
		if err == nil && !slices.Contains(inZone(zone, target), name) {
			err = a.Admin(ctx, cluster.Command("addShardToZone", name).With(bson.M{"zone": zone}))
		}
	}
	// Only a zone that goes by name can have shards that it should no longer have.
	for _, name := range inZone(zone, target) {
		if err == nil && !slices.Contains(names, name) {
			err = a.Admin(ctx, cluster.Command("removeShardFromZone", name).With(bson.M{"zone": zone}))
		}
	}
	return err
}
