package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// A command is sent when it is this full. One larger statement goes alone.
const (
	commandBytes      = 2 << 20
	commandStatements = 50_000
	statementRoom     = 256
)

var statementsField = map[string]string{"insert": "documents", "update": "updates", "delete": "deletes"}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// send writes count statements to a collection's twin, in as few commands as hold them.
// It returns how many documents they inserted, matched or deleted.
func send(ctx context.Context, target *cluster.Cluster, collection *catalog.Collection, verb string,
	count int, size func(n int) int, appendStatement func(dst []byte, n int) []byte,
) (affected int, err error) {
	total := 0
	for n := range count {
		total += size(n)
	}
	release, err := target.AcquireWriter(ctx, total)
	if err != nil {
		return 0, err
	}
	defer release()
	buffer, _ := buffers.Get().(*[]byte)
	defer func() {
		if cap(*buffer) <= 2*commandBytes {
			buffers.Put(buffer)
		}
	}()
	for next := 0; next < count; {
		start, command := appendHeader((*buffer)[:0], target, collection, verb)
		array, command := bsoncore.AppendArrayElementStart(command, statementsField[verb])
		for n := 0; next < count && (n == 0 || n < commandStatements && len(command)+size(next) < commandBytes); n++ {
			command = slices.Grow(command, size(next)+statementRoom)
			command = append(strconv.AppendInt(append(command, byte(bsoncore.TypeEmbeddedDocument)), int64(n), 10), 0)
			command = appendStatement(command, next)
			next++
		}
		*buffer = change.EndDocument(change.EndDocument(command, array), start)
		reply, err := target.RunRaw(ctx, collection.DB, *buffer)
		if err != nil {
			return affected, explain(collection, err)
		}
		n, _ := reply.Lookup("n").AsInt64OK()
		affected += int(n)
	}
	return affected, nil
}

func appendHeader(dst []byte, target *cluster.Cluster, collection *catalog.Collection, verb string) (int32, []byte) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	dst = bsoncore.AppendStringElement(dst, verb, collection.Name)
	// Without the UUID, an insert would quietly recreate a collection that someone dropped.
	dst = bsoncore.AppendBinaryElement(dst, "collectionUUID", bson.TypeBinaryUUID, collection.Target[:])
	dst = bsoncore.AppendBooleanElement(dst, "ordered", collection.Capped())
	if verb != "delete" {
		if !collection.TimeSeries() || !target.Info().IsStrict() {
			dst = bsoncore.AppendBooleanElement(dst, "bypassDocumentValidation", true)
		}
		if target.Info().KeepsEmptyTimestamps() {
			dst = bsoncore.AppendBooleanElement(dst, "bypassEmptyTsReplacement", true)
		}
	}
	if collection.Capped() {
		// There is no commit to wait for a majority.
		dst = bsoncore.AppendDocumentElement(dst, "writeConcern", bsoncore.NewDocumentBuilder().AppendString("w", "majority").Build())
	}
	return start, dst
}

func explain(collection *catalog.Collection, err error) error {
	const pathNotViable = 28
	var write mongo.WriteException
	if cluster.HasCode(err, cluster.DuplicateKey) && errors.As(err, &write) && len(write.WriteErrors) > 0 {
		return &Collision{Collection: collection, Detail: cluster.Abridge(write.WriteErrors[0].Message)}
	}
	if cluster.HasCode(err, pathNotViable) {
		return fmt.Errorf("%w: %w", err, catalog.ErrDrift)
	}
	return catalog.AsDrift(err)
}

// Insert writes documents that the twin does not have.
func Insert(ctx context.Context, target *cluster.Cluster, collection *catalog.Collection, docs []bson.Raw) error {
	if err := checkTimestamps(target, docs, change.HasEmptyTimestamp); err != nil {
		return err
	}
	_, err := send(ctx, target, collection, "insert", len(docs),
		func(n int) int { return len(docs[n]) },
		func(dst []byte, n int) []byte { return append(dst, docs[n]...) })
	return err
}

func checkTimestamps(target *cluster.Cluster, docs []bson.Raw, hasEmpty func(bson.Raw) bool) error {
	if info := target.Info(); !info.KeepsEmptyTimestamps() {
		for _, doc := range docs {
			if hasEmpty(doc) {
				return fmt.Errorf("a document has a top-level Timestamp(0, 0), which MongoDB %s would replace with the current time; "+
					"upgrade the target to 6.0.17, 7.0.13 or later", info.Version)
			}
		}
	}
	return nil
}

const idsPerStatement = 1000

// Delete removes the documents that the filters match, and returns how many there were.
func Delete(ctx context.Context, target *cluster.Cluster, collection *catalog.Collection, filters []bson.Raw) (int, error) {
	var groups [][]bson.Raw
	clustered := collection.Clustered() // Such a collection is scanned for an $in.
	for start, n, bytes := 0, 0, 0; n < len(filters); n++ {
		bytes += len(filters[n])
		if n+1 == len(filters) || clustered || n+1-start == idsPerStatement || bytes > 1<<20 || !onlyID(filters[n]) || !onlyID(filters[n+1]) {
			groups, start, bytes = append(groups, filters[start:n+1]), n+1, 0
		}
	}
	return send(ctx, target, collection, "delete", len(groups),
		func(n int) int { return cluster.Size(groups[n]) },
		func(dst []byte, n int) []byte {
			statement, dst := bsoncore.AppendDocumentStart(dst)
			if len(groups[n]) == 1 {
				dst = bsoncore.AppendInt32Element(appendFilter(dst, collection, groups[n][0]), "limit", 1)
			} else {
				dst = bsoncore.AppendInt32Element(appendAnyOf(dst, groups[n]), "limit", 0)
			}
			return change.EndDocument(dst, statement)
		})
}

var byID = bsoncore.NewDocumentBuilder().AppendInt32("_id", 1).Build()

func appendFilter(dst []byte, collection *catalog.Collection, filter bson.Raw) []byte {
	if !onlyID(filter) && !collection.Clustered() {
		dst = bsoncore.AppendDocumentElement(dst, "hint", byID) // The shard key's index would be tried too.
	}
	return bsoncore.AppendDocumentElement(dst, "q", filter)
}

func appendAnyOf(dst []byte, keys []bson.Raw) []byte {
	filter, dst := bsoncore.AppendDocumentElementStart(dst, "q")
	id, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	list, dst := bsoncore.AppendArrayElementStart(dst, "$in")
	for n, key := range keys {
		dst = bsoncore.AppendValueElement(dst, strconv.Itoa(n), change.IDOf(key))
	}
	return change.EndDocument(change.EndDocument(change.EndDocument(dst, list), id), filter)
}
