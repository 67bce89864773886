package catalog

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// This file is the one place for what old servers have left in a catalog, and a target no longer takes.

// Translate gives a collection's options and indexes the form that the target takes, and notes each change in Translations. It is idempotent.
func (c *Catalog) Translate(collection *Collection) {
	t := translator{target: c.Target.Info().Features}
	if c.Source != nil {
		// Such a server never expired a capped collection's documents.
		t.ignoresExpiry = collection.Capped() && c.Source.Info().ID != "" && !c.Source.Info().Version.AtLeast(cluster.Version{8})
	}
	collection.Options = t.options(collection.Options)
	var indexes []Spec
	for _, original := range collection.Indexes {
		t.subject = "index " + original.Name() + ": "
		index := t.index(original)
		double := slices.IndexFunc(indexes, func(other Spec) bool { return SameButHidden(index.Without("name", "v"), other.Without("name", "v")) })
		if double < 0 {
			indexes = append(indexes, index)
		} else {
			t.note("left out, as it is then the same as %s", indexes[double].Name())
		}
	}
	if len(t.notes) > 0 {
		collection.Indexes = indexes
		collection.NoteTranslation(t.notes...)
	}
}

// TranslateChanges is Translate for the fields of a collMod.
func (c *Catalog) TranslateChanges(collection *Collection, changes Spec) Spec {
	t := translator{target: c.Target.Info().Features}
	if changes.Has("recordPreImages") && t.target.AtLeast(cluster.Version{7}) && !changes.Flag("recordPreImages") && !changes.Has(preImages) {
		return changes.Without("recordPreImages").With(preImages, DefaultOptions.Get(preImages))
	}
	changes = t.options(changes)
	collection.NoteTranslation(t.notes...)
	return changes
}

// NoteTranslation adds to Translations.
func (c *Collection) NoteTranslation(notes ...string) {
	c.Translations = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Translations, notes))))
}

type translator struct {
	target        cluster.Version
	ignoresExpiry bool
	subject       string
	notes         []string
}

// newest translates all that any target would need, so that an original and its translation compare as equal.
func newest() *translator { return &translator{target: cluster.Version{8}} }

func (t *translator) note(format string, args ...any) {
	t.notes = append(t.notes, t.subject+fmt.Sprintf(format, args...))
}

const preImages = "changeStreamPreAndPostImages"

func (t *translator) options(options Spec) Spec {
	if options.Has("recordPreImages") && t.target.AtLeast(cluster.Version{7}) {
		if options.Flag("recordPreImages") {
			t.note("recordPreImages becomes %s", preImages)
			options = options.With(preImages, Spec(bsoncore.NewDocumentBuilder().AppendBoolean("enabled", true).Build()).Value())
		}
		options = options.Without("recordPreImages")
	}
	if defaults := options.Sub("indexOptionDefaults"); defaults != nil {
		options = withUnlessEmpty(options, "indexOptionDefaults", t.storageEngine(defaults))
	}
	return t.storageEngine(options)
}

func withUnlessEmpty(spec Spec, name string, value Spec) Spec {
	if len(value.Fields()) == 0 {
		return spec.Without(name)
	}
	return spec.With(name, value.Value())
}

var encryptionSetting = regexp.MustCompile(`(^|,)\s*encryption\s*=\s*\([^)]*\)`)

func (t *translator) storageEngine(spec Spec) Spec {
	engines := spec.Sub("storageEngine")
	if engines == nil {
		return spec
	}
	for name := range engines.Fields() {
		if name != "wiredTiger" {
			t.note("the settings for the storage engine %s are left out", name)
			engines = engines.Without(name)
		}
	}
	config, _ := engines.Get("wiredTiger", "configString").StringValueOK()
	if plain := strings.TrimPrefix(encryptionSetting.ReplaceAllString(config, ""), ","); plain != config && t.target.AtLeast(cluster.Version{7}) {
		t.note("encryption is left out of the storage engine's configString, as the target sets that itself")
		engines = engines.With("wiredTiger", engines.Sub("wiredTiger").With("configString", TextValue(plain)).Value())
	}
	return withUnlessEmpty(spec, "storageEngine", engines)
}

var indexTypes = []string{"2d", "2dsphere", "2dsphere_bucket", "hashed", "text", "geoHaystack", "columnstore"}

func (t *translator) index(index Spec) Spec {
	key := index.Sub("key")
	for field, value := range rawbson.Fields(index.Sub("key")) {
		kind, _ := value.StringValueOK()
		direction, _ := value.AsFloat64OK()
		if !slices.Contains(indexTypes, kind) && value.Type != bsoncore.TypeDecimal128 && (direction == 0 || math.IsNaN(direction)) {
			t.note("the key value %s of %s becomes 1, as which it has always worked", rawbson.Describe(value), field)
			key = key.With(field, bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, 1)})
			index = index.With("key", key.Value())
		}
	}
	if version, known := index.Get("v").AsInt64OK(); known && version == 0 {
		t.note("version 0 becomes 2")
		index = index.With("v", LongValue(2))
	}
	if index.Has("weights") && !key.Has("_fts") {
		t.note("weights are left out, as it is no text index")
		index = index.Without("weights")
	}
	if version, _ := index.Get("2dsphereIndexVersion").AsInt64OK(); version == 4 && !t.target.AtLeast(cluster.Version{8, 3}) {
		t.note("2dsphereIndexVersion 4 becomes 3, as the target has the features of %s", t.target.SeriesName())
		index = index.With("2dsphereIndexVersion", LongValue(3))
	}
	return t.storageEngine(t.expiry(index))
}

func (t *translator) expiry(index Spec) Spec {
	const field = "expireAfterSeconds"
	switch seconds, isNumber := index.Get(field).AsFloat64OK(); {
	case !index.Has(field):
	case len(index.Sub("key").Fields()) > 1 || t.ignoresExpiry || !index.Get(field).IsNumber():
		t.note("%s is left out, as it has never had an effect there", field)
		return index.Without(field)
	case isNumber && !(seconds >= 0 && seconds <= ParkedExpiry):
		t.note("%s becomes %d, as which the server takes it", field, ParkedExpiry)
		return index.With(field, LongValue(ParkedExpiry))
	}
	return index
}

// Objection says why the target cannot be given an exact copy of a collection; or "".
func (c *Catalog) Objection(collection *Collection) string {
	level, _ := collection.Options.Get("validationLevel").StringValueOK()
	switch {
	case collection.TimeSeries() && (collection.SourceName.Visible() == collection.SourceName.Namespace || !c.Target.Info().HasBucketCollections()):
		return "from MongoDB 9.0 on, a time series has no collection of buckets for pcsm to copy"
	case level == "constraint":
		return `its validationLevel is "constraint", under which the target would not let pcsm bypass validation`
	}
	if _, err := RenameInView(collection.SourceName.Namespace, collection.Options, c.Selection.Renames); err != nil {
		return err.Error()
	}
	return collection.objectionToQuery()
}

// MixedSchemaNote is the one translation that shows only in the documents.
const MixedSchemaNote = "timeseriesBucketsMayHaveMixedSchemaData is set, as a bucket has values of several types in one field"
