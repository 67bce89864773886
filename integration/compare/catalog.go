package compare

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const bucketsPrefix = "system.buckets."

// collection is an entry of listCollections, with its indexes.
type collection struct {
	Name    string   `bson:"name"`
	Type    string   `bson:"type"`
	Options bson.Raw `bson:"options"`

	database *mongo.Database
	indexes  []bson.Raw
	// holdsDocuments is false for a view, and for a time series whose buckets are listed apart.
	holdsDocuments bool
}

// readCatalog returns the user's collections and views by namespace.
func readCatalog(ctx context.Context, client *mongo.Client) (map[string]collection, error) {
	internal := bson.A{"admin", "config", "local", bson.Regex{Pattern: "^percona_clustersync_mongodb"}}
	names, err := client.ListDatabaseNames(ctx, bson.M{"name": bson.M{"$nin": internal}})
	if err != nil {
		return nil, fmt.Errorf("list databases: %w", err)
	}
	catalog := map[string]collection{}
	for _, name := range names {
		collections, err := readDatabase(ctx, client.Database(name))
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", name, err)
		}
		for _, c := range collections {
			catalog[name+"."+c.Name] = c
		}
	}
	return catalog, nil
}

func readDatabase(ctx context.Context, database *mongo.Database) ([]collection, error) {
	cursor, err := database.ListCollections(ctx, bson.M{"name": bson.M{"$nin": bson.A{"system.views", "system.profile"}}})
	if err != nil {
		return nil, err
	}
	var collections []collection
	if err := cursor.All(ctx, &collections); err != nil {
		return nil, err
	}
	for i := range collections {
		c := &collections[i]
		c.database = database
		if c.Type == "view" {
			continue
		}
		c.holdsDocuments = !slices.ContainsFunc(collections, func(other collection) bool { return other.Name == bucketsPrefix+c.Name })
		// This option wraps the spec of an unfinished index, which then matches no finished one.
		cursor, err := database.RunCommandCursor(ctx, bson.D{{Key: "listIndexes", Value: c.Name}, {Key: "includeBuildUUIDs", Value: true}})
		if err == nil {
			err = cursor.All(ctx, &c.indexes)
		}
		if err != nil {
			return nil, fmt.Errorf("indexes of %s: %w", c.Name, err)
		}
	}
	return collections, nil
}

// userNamespace is the name by which a user selects the collection.
func (c collection) userNamespace() string {
	return c.database.Name() + "." + strings.TrimPrefix(c.Name, bucketsPrefix)
}

// onStored gives a query on the metaField of a time series the name that its buckets have for that.
func (c collection) onStored(query bson.D) bson.D {
	if metaField, isSeries := c.Options.Lookup("timeseries", "metaField").StringValueOK(); isSeries {
		for n := range query {
			query[n].Key = "meta" + strings.TrimPrefix(query[n].Key, metaField)
		}
	}
	return query
}

// describe renders each part of the collection's definition. With suspended,
// it leaves out what a target lacks before finalize. parked is for such a target.
func (c collection) describe(suspended, parked bool) map[string]string {
	var ttl, ttlAndUnique []string
	if suspended {
		ttl, ttlAndUnique = []string{"expireAfterSeconds"}, []string{"expireAfterSeconds", "unique", "prepareUnique"}
	}
	parts := map[string]string{"type": c.Type, "options": render(c.Options, ttl)}
	if !c.holdsDocuments {
		return parts // A time series only retells the indexes of its buckets.
	}
	for _, index := range c.indexes {
		name, finished := index.Lookup("name").StringValueOK()
		if !finished {
			name = index.Lookup("spec", "name").StringValue()
		}
		if suspended && c.hasPlainDouble(index) {
			continue
		}
		// The longest expiry that an index can have is how a target suspends one that it had already.
		if seconds, _ := index.Lookup("expireAfterSeconds").AsInt64OK(); parked && seconds == math.MaxInt32 {
			parts["index "+name] = render(index, []string{"expireAfterSeconds"})
		} else if index.Lookup("clustered").IsZero() {
			parts["index "+name] = render(index, ttlAndUnique)
		} else {
			parts["index "+name] = render(index, []string{"expireAfterSeconds"}) // It is always unique, and only some versions echo the collection's expiry.
		}
	}
	return parts
}

// hasPlainDouble says that a unique index has the keys of a non-unique one, so that a server could not hold it suspended.
func (c collection) hasPlainDouble(index bson.Raw) bool {
	apart := []string{"name", "unique"}
	return !index.Lookup("unique").IsZero() && slices.ContainsFunc(c.indexes, func(other bson.Raw) bool {
		return other.Lookup("unique").IsZero() && render(other, apart) == render(index, apart)
	})
}

// render is canonical Extended JSON, but for what carries no meaning: the order
// of top-level fields, an expiry's number type, and a uniqueness set to false.
func render(spec bson.Raw, omitted []string) string {
	elements, _ := spec.Elements() // The driver has validated it.
	var fields []string
	for _, element := range elements {
		key, value := element.Key(), element.Value()
		seconds, isNumber := value.AsInt64OK()
		set, isBoolean := value.BooleanOK()
		switch {
		case slices.Contains(omitted, key):
		case (key == "unique" || key == "prepareUnique") && isBoolean && !set:
		case key == "expireAfterSeconds" && isNumber:
			fields = append(fields, fmt.Sprintf("%s: %d", key, seconds))
		default:
			fields = append(fields, fmt.Sprintf("%s: %s", key, value))
		}
	}
	slices.Sort(fields)
	return icuVersion.ReplaceAllString(strings.Join(fields, ", "), "")
}

// icuVersion is that of a collation, of which a server accepts only its own.
var icuVersion = regexp.MustCompile(`,"version": "[0-9.]+"`)
