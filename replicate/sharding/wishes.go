// Package sharding reads how a collection is laid out over shards, and lays a twin out likewise.
package sharding

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
)

// Wishes are where the user wants the target's layout to differ from the source's.
type Wishes struct {
	Zones []ZoneWish `bson:"zones,omitempty"`
	Keys  []KeyWish  `bson:"keys,omitempty"`
	// ByName are the zones that follow the names of their shards on the source, because nothing else placed them at the start.
	ByName []string `bson:"byName,omitempty"`
}

// ZoneWish places a zone on shards of the target.
type ZoneWish struct {
	Zone   string   `bson:"zone"`
	Shards []string `bson:"shards"`
}

// KeyWish shards a collection on the target by a key of its own.
type KeyWish struct {
	Namespace change.Namespace `bson:"ns"`
	Key       []byte           `bson:"key"`
}

// ParseWishes reads values of the forms NAME=SHARD,... and db.coll={"field":1}.
func ParseWishes(zones, keys []string) (Wishes, error) {
	var w Wishes
	for _, text := range zones {
		name, list, _ := strings.Cut(text, "=")
		wish := ZoneWish{Zone: strings.TrimSpace(name)}
		for shard := range strings.SplitSeq(list, ",") {
			if shard = strings.TrimSpace(shard); shard != "" {
				wish.Shards = append(wish.Shards, shard)
			}
		}
		if wish.Zone == "" || len(wish.Shards) == 0 || strings.Contains(list, "=") || w.shardsOf(wish.Zone) != nil {
			return w, fmt.Errorf("--zone %q: expected NAME=SHARD,... and one flag for each zone", text)
		}
		slices.Sort(wish.Shards)
		w.Zones = append(w.Zones, wish)
	}
	for _, text := range keys {
		wish, err := parseKeyWish(text)
		if err == nil && w.KeyOf(wish.Namespace) != nil {
			err = fmt.Errorf("%s has two keys", wish.Namespace)
		}
		if err != nil {
			return w, fmt.Errorf("--shard-key %q: %w", text, err)
		}
		w.Keys = append(w.Keys, wish)
	}
	slices.SortFunc(w.Zones, func(a, b ZoneWish) int { return strings.Compare(a.Zone, b.Zone) })
	slices.SortFunc(w.Keys, func(a, b KeyWish) int { return strings.Compare(a.Namespace.String(), b.Namespace.String()) })
	return w, nil
}

func parseKeyWish(text string) (KeyWish, error) {
	const form = `expected db.collection={"field":1}, with 1 or "hashed" for each field`
	name, pattern, _ := strings.Cut(text, "=")
	db, collection, _ := strings.Cut(strings.TrimSpace(name), ".")
	var fields bson.D
	if db == "" || collection == "" || bson.UnmarshalExtJSON([]byte(pattern), false, &fields) != nil || len(fields) == 0 {
		return KeyWish{}, fmt.Errorf("%s", form)
	}
	hashed := 0
	for n, field := range fields {
		switch field.Value {
		case "hashed":
			hashed++
		case int32(1), int64(1), 1.0:
			fields[n].Value = int32(1)
		default:
			return KeyWish{}, fmt.Errorf("%s", form)
		}
		if slices.ContainsFunc(strings.Split(field.Key, "."), func(part string) bool { return part == "" || part[0] == '$' }) || hashed > 1 {
			return KeyWish{}, fmt.Errorf("%q cannot be part of this shard key", field.Key)
		}
	}
	key, err := bson.Marshal(fields)
	return KeyWish{Namespace: change.Namespace{DB: db, Name: collection}, Key: key}, err
}

// KeyOf returns the key wished for a namespace, or nil.
func (w Wishes) KeyOf(ns change.Namespace) []byte {
	if at := slices.IndexFunc(w.Keys, func(wish KeyWish) bool { return wish.Namespace == ns }); at >= 0 {
		return w.Keys[at].Key
	}
	return nil
}

func (w Wishes) shardsOf(zone string) []string {
	if at := slices.IndexFunc(w.Zones, func(wish ZoneWish) bool { return wish.Zone == zone }); at >= 0 {
		return w.Zones[at].Shards
	}
	return nil
}

// Allows says that given repeats these wishes, in the parts that it has.
func (w Wishes) Allows(given Wishes) bool {
	sameZone := func(a, b ZoneWish) bool { return a.Zone == b.Zone && slices.Equal(a.Shards, b.Shards) }
	sameKey := func(a, b KeyWish) bool { return a.Namespace == b.Namespace && bytes.Equal(a.Key, b.Key) }
	return (len(given.Zones) == 0 || slices.EqualFunc(w.Zones, given.Zones, sameZone)) &&
		(len(given.Keys) == 0 || slices.EqualFunc(w.Keys, given.Keys, sameKey))
}
