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
	"pcsm/replicate/rawbson"
)

// Statements go in commands of about this size, and never of twice as much. One larger statement goes alone.
const (
	commandBytes      = 2 << 20
	commandStatements = 50_000
	statementRoom     = 256
)

var statementsField = map[string]string{"insert": "documents", "update": "updates", "delete": "deletes"}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// request is count statements of one verb, for a collection's copy.
type request struct {
	collection      *catalog.Collection
	verb            string
	count           int
	size            func(n int) int
	appendStatement func(dst []byte, n int) []byte
	// check, if there is one, is told how many documents they inserted, matched or deleted.
	check func(affected int) error
}

func (r request) bytes() (total int) {
	for n := range r.count {
		total += r.size(n)
	}
	return total
}

func (r request) judge(affected int) error {
	if r.check == nil {
		return nil
	}
	return r.check(affected)
}

// send takes as few commands as hold the statements.
func (r request) send(ctx context.Context, target *cluster.Cluster) error {
	total := r.bytes()
	release, err := target.AcquireWriter(ctx, total)
	if err != nil {
		return err
	}
	defer release()
	buffer, _ := buffers.Get().(*[]byte)
	defer func() {
		if cap(*buffer) <= 2*commandBytes {
			buffers.Put(buffer)
		}
	}()
	// The shares are even, so that a small remainder does not take a round trip of its own.
	share := 1 + total/max(1, (total+commandBytes/2)/commandBytes)
	affected := 0
	for next := 0; next < r.count; {
		start, command := appendHeader((*buffer)[:0], target, r.collection, r.verb)
		array, command := bsoncore.AppendArrayElementStart(command, statementsField[r.verb])
		for n, bytes := 0, 0; next < r.count && (n == 0 || n < commandStatements && bytes < share && len(command)+r.size(next) < 2*commandBytes); n++ {
			bytes += r.size(next)
			command = slices.Grow(command, r.size(next)+statementRoom)
			command = append(strconv.AppendInt(append(command, byte(bsoncore.TypeEmbeddedDocument)), int64(n), 10), 0)
			command = r.appendStatement(command, next)
			next++
		}
		*buffer = rawbson.EndDocument(rawbson.EndDocument(command, array), start)
		reply, err := target.RunRaw(ctx, r.collection.TargetName().DB, *buffer)
		if err != nil {
			return explain(r.collection, err)
		}
		n, _ := reply.Lookup("n").AsInt64OK()
		affected += int(n)
	}
	return r.judge(affected)
}

func appendHeader(dst []byte, target *cluster.Cluster, collection *catalog.Collection, verb string) (int32, []byte) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	dst = bsoncore.AppendStringElement(dst, verb, collection.TargetName().Name)
	// Without the UUID, an insert would quietly recreate a collection that someone dropped.
	dst = bsoncore.AppendBinaryElement(dst, "collectionUUID", bson.TypeBinaryUUID, collection.Target[:])
	dst = bsoncore.AppendBooleanElement(dst, "ordered", collection.Capped())
	if verb != "delete" {
		dst = appendBypasses(dst, target, collection)
	}
	if collection.Capped() {
		// There is no commit to wait for a majority.
		dst = bsoncore.AppendDocumentElement(dst, "writeConcern", bsoncore.NewDocumentBuilder().AppendString("w", "majority").Build())
	}
	return start, dst
}

func isValidated(target *cluster.Cluster, collection *catalog.Collection) bool {
	return collection.TimeSeries() && target.Info().IsStrict()
}

func appendBypasses(dst []byte, target *cluster.Cluster, collection *catalog.Collection) []byte {
	if !isValidated(target, collection) {
		dst = bsoncore.AppendBooleanElement(dst, "bypassDocumentValidation", true)
	}
	if target.Info().KeepsEmptyTimestamps() {
		dst = bsoncore.AppendBooleanElement(dst, "bypassEmptyTsReplacement", true)
	}
	return dst
}

func failedWrite(collection *catalog.Collection, err error) error {
	return catalog.Blame("write to", collection.SourceName.Namespace, err)
}

func explain(collection *catalog.Collection, err error) error {
	const pathNotViable, mixedSchema = 28, 408
	var write mongo.WriteException
	if cluster.HasCode(err, cluster.DuplicateKey) && errors.As(err, &write) && len(write.WriteErrors) > 0 {
		detail := cluster.Abridge(write.WriteErrors[0].Message)
		return cluster.Quoting(detail, &Collision{Collection: collection, Detail: detail})
	}
	if cluster.HasCode(err, mixedSchema) {
		return MixedSchema{collection, err}
	}
	if cluster.HasCode(err, pathNotViable) {
		return fmt.Errorf("%w: %w", err, catalog.ErrDrift)
	}
	return explainDuplicates(catalog.AsDrift(err))
}

// MixedSchema is a bucket as 5.0 wrote them, which the copy takes only once it has been told to expect that.
type MixedSchema struct {
	Collection *catalog.Collection
	error
}

// writer sends requests at once or, if it gathers them, at the end of a transaction.
type writer struct {
	target *cluster.Cluster
	// state is the database that has the checkpoints.
	state    string
	gathers  bool
	gathered []request
}

func (w *writer) send(ctx context.Context, r request) error {
	if w.gathers && r.count > 0 {
		w.gathered = append(w.gathered, r)
		return nil
	}
	return r.send(ctx, w.target)
}

// flush sends what has been gathered.
func (w *writer) flush(ctx context.Context) error {
	gathered := w.gathered
	w.gathered = nil
	return sendGathered(ctx, w.target, gathered)
}

// Insert writes documents that the copy does not have.
func Insert(ctx context.Context, target *cluster.Cluster, collection *catalog.Collection, docs []bson.Raw) error {
	if collection.TimeSeries() && !target.Info().CompressesAllBuckets() && slices.ContainsFunc(docs, isUnsortedBucket) {
		return errSeriesTooNew(target)
	}
	return (&writer{target: target}).insert(ctx, collection, docs)
}

// isUnsortedBucket is a form that came with 8.0. An older server would store it, and then fail to read it.
func isUnsortedBucket(bucket bson.Raw) bool {
	version, _ := bucket.Lookup("control", "version").AsInt64OK()
	return version > 2
}

func errSeriesTooNew(target *cluster.Cluster) error {
	return fmt.Errorf("MongoDB %s cannot hold a time series as the source writes it; upgrade the target, or leave this collection out", target.Info().Version)
}

func (w *writer) insert(ctx context.Context, collection *catalog.Collection, docs []bson.Raw) error {
	if err := checkTimestamps(w.target, docs, change.HasEmptyTimestamp); err != nil {
		return err
	}
	return w.send(ctx, request{
		collection: collection, verb: "insert", count: len(docs),
		size:            func(n int) int { return len(docs[n]) },
		appendStatement: func(dst []byte, n int) []byte { return append(dst, docs[n]...) },
	})
}

func checkTimestamps(target *cluster.Cluster, docs []bson.Raw, hasEmpty func(bson.Raw) bool) error {
	if info := target.Info(); !info.KeepsEmptyTimestamps() {
		if slices.ContainsFunc(docs, hasEmpty) {
			return fmt.Errorf("a document has a top-level Timestamp(0, 0), which MongoDB %s would replace with the current time; "+
				"upgrade the target to 6.0.17, 7.0.13 or later", info.Version)
		}
	}
	return nil
}

const idsPerStatement = 1000

// Delete removes the documents that the filters match.
func Delete(ctx context.Context, target *cluster.Cluster, collection *catalog.Collection, filters []bson.Raw) error {
	return deletion(collection, filters).send(ctx, target)
}

func deletion(collection *catalog.Collection, filters []bson.Raw) request {
	var groups [][]bson.Raw
	clustered := collection.Clustered() // Such a collection is scanned for an $in.
	for start, n, bytes := 0, 0, 0; n < len(filters); n++ {
		bytes += len(filters[n])
		if n+1 == len(filters) || clustered || n+1-start == idsPerStatement || bytes > 1<<20 || !onlyID(filters[n]) || !onlyID(filters[n+1]) {
			groups, start, bytes = append(groups, filters[start:n+1]), n+1, 0
		}
	}
	return request{
		collection: collection, verb: "delete", count: len(groups),
		size: func(n int) int { return rawbson.Size(groups[n]) },
		appendStatement: func(dst []byte, n int) []byte {
			statement, dst := bsoncore.AppendDocumentStart(dst)
			if len(groups[n]) == 1 {
				dst = bsoncore.AppendInt32Element(appendFilter(dst, collection, groups[n][0]), "limit", 1)
			} else {
				dst = bsoncore.AppendInt32Element(appendAnyOf(dst, groups[n]), "limit", 0)
			}
			return rawbson.EndDocument(dst, statement)
		},
	}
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
		dst = bsoncore.AppendValueElement(dst, strconv.Itoa(n), rawbson.IDOf(key))
	}
	return rawbson.EndDocument(rawbson.EndDocument(rawbson.EndDocument(dst, list), id), filter)
}
