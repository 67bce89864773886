// Package sharding reads how a collection is laid out over shards, and lays a copy out likewise.
package sharding

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
)

// LayoutOptions are where the user wants the target's layout to differ from the source's.
type LayoutOptions struct {
	Zones []ZoneOption `bson:"zones,omitempty"`
	Keys  []KeyOption  `bson:"keys,omitempty"`
	// ByName are the zones that follow the names of their shards on the source, because nothing else placed them at the start.
	ByName []string `bson:"byName,omitempty"`
}

// ZoneOption places a zone on shards of the target.
type ZoneOption struct {
	Zone   string   `bson:"zone"`
	Shards []string `bson:"shards"`
}

// KeyOption shards a collection on the target by a key of its own.
type KeyOption struct {
	Namespace change.Namespace `bson:"ns"`
	Key       []byte           `bson:"key"`
}

// ParseLayoutOptions reads values of the forms NAME=SHARD,... and db.coll={"field":1}.
func ParseLayoutOptions(zones, keys []string) (LayoutOptions, error) {
	var o LayoutOptions
	for _, text := range zones {
		name, list, _ := strings.Cut(text, "=")
		option := ZoneOption{Zone: strings.TrimSpace(name)}
		for shard := range strings.SplitSeq(list, ",") {
			if shard = strings.TrimSpace(shard); shard != "" {
				option.Shards = append(option.Shards, shard)
			}
		}
		if option.Zone == "" || len(option.Shards) == 0 || strings.Contains(list, "=") || o.shardsOf(option.Zone) != nil {
			return o, fmt.Errorf("--zone %q: expected NAME=SHARD,... and one flag for each zone", text)
		}
		slices.Sort(option.Shards)
		o.Zones = append(o.Zones, option)
	}
	for _, text := range keys {
		option, err := parseKeyOption(text)
		if err == nil && o.KeyOf(option.Namespace) != nil {
			err = fmt.Errorf("%s has two keys", option.Namespace)
		}
		if err != nil {
			return o, fmt.Errorf("--shard-key %q: %w", text, err)
		}
		o.Keys = append(o.Keys, option)
	}
	slices.SortFunc(o.Zones, func(a, b ZoneOption) int { return strings.Compare(a.Zone, b.Zone) })
	slices.SortFunc(o.Keys, func(a, b KeyOption) int { return strings.Compare(a.Namespace.String(), b.Namespace.String()) })
	return o, nil
}

func parseKeyOption(text string) (KeyOption, error) {
	const form = `expected db.collection={"field":1}, with 1 or "hashed" for each field`
	name, pattern, _ := strings.Cut(text, "=")
	db, collection, _ := strings.Cut(strings.TrimSpace(name), ".")
	var fields bson.D
	if db == "" || collection == "" || bson.UnmarshalExtJSON([]byte(pattern), false, &fields) != nil || len(fields) == 0 {
		return KeyOption{}, fmt.Errorf("%s", form)
	}
	hashed := 0
	for n, field := range fields {
		switch field.Value {
		case "hashed":
			hashed++
		case int32(1), int64(1), 1.0:
			fields[n].Value = int32(1)
		default:
			return KeyOption{}, fmt.Errorf("%s", form)
		}
		if slices.ContainsFunc(strings.Split(field.Key, "."), func(part string) bool { return part == "" || part[0] == '$' }) || hashed > 1 {
			return KeyOption{}, fmt.Errorf("%q cannot be part of this shard key", field.Key)
		}
	}
	key, err := bson.Marshal(fields)
	return KeyOption{Namespace: change.Namespace{DB: db, Name: collection}, Key: key}, err
}

// KeyOf returns the key given for a namespace, or nil.
func (o LayoutOptions) KeyOf(ns change.Namespace) []byte {
	if at := slices.IndexFunc(o.Keys, func(option KeyOption) bool { return option.Namespace == ns }); at >= 0 {
		return o.Keys[at].Key
	}
	return nil
}

func (o LayoutOptions) shardsOf(zone string) []string {
	if at := slices.IndexFunc(o.Zones, func(option ZoneOption) bool { return option.Zone == zone }); at >= 0 {
		return o.Zones[at].Shards
	}
	return nil
}

// Allows says that given repeats these layout, in the parts that it has.
func (o LayoutOptions) Allows(given LayoutOptions) bool {
	sameZone := func(a, b ZoneOption) bool { return a.Zone == b.Zone && slices.Equal(a.Shards, b.Shards) }
	sameKey := func(a, b KeyOption) bool { return a.Namespace == b.Namespace && bytes.Equal(a.Key, b.Key) }
	return (len(given.Zones) == 0 || slices.EqualFunc(o.Zones, given.Zones, sameZone)) &&
		(len(given.Keys) == 0 || slices.EqualFunc(o.Keys, given.Keys, sameKey))
}
