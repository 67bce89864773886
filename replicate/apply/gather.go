package apply

import (
	"context"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// A larger request is worth a round trip of its own: the server spends more on each statement of a bulkWrite.
const gatheredBytes = 256 << 10

// sendGathered sends a transaction's requests in few commands, and each collection's in their order.
func sendGathered(ctx context.Context, target *cluster.Cluster, requests []request) error {
	// One command is validated or not as a whole.
	var validated, others []request
	for _, r := range requests {
		if isValidated(target, r.collection) {
			validated = append(validated, r)
		} else {
			others = append(others, r)
		}
	}
	for _, requests := range [][]request{validated, others} {
		for len(requests) > 0 {
			command, count := encodeBulk(target, requests)
			if count > 1 {
				if err := sendBulk(ctx, target, command, requests[:count]); err != nil {
					return err
				}
			} else if err := requests[0].send(ctx, target); err != nil {
				return failedWrite(requests[0].collection, err)
			}
			requests = requests[max(1, count):]
		}
	}
	return nil
}

func sendBulk(ctx context.Context, target *cluster.Cluster, command bson.Raw, requests []request) error {
	release, err := target.AcquireWriter(ctx, len(command))
	if err != nil {
		return err
	}
	defer release()
	reply, err := target.RunRaw(ctx, "admin", command)
	if err != nil {
		return fmt.Errorf("a write that begins with %s: %w", requests[0].collection, err)
	}
	list, _ := reply.Lookup("cursor", "firstBatch").ArrayOK()
	results, err := list.Values()
	if err != nil {
		return fmt.Errorf("read the target's answer to bulkWrite: %w", err)
	}
	for _, r := range requests {
		own := results[:min(r.count, len(results))]
		if err := r.judgeResults(own); err != nil {
			return failedWrite(r.collection, err)
		}
		results = results[len(own):]
	}
	return nil
}

// judgeResults reads the answers to a request's statements, which end at the first that failed.
func (r request) judgeResults(results []bson.RawValue) error {
	affected := 0
	for _, value := range results {
		result, _ := value.DocumentOK()
		if ok, _ := result.Lookup("ok").AsInt64OK(); ok != 1 {
			code, _ := result.Lookup("code").AsInt64OK()
			message, _ := result.Lookup("errmsg").StringValueOK()
			cause := mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: int(code), Message: cluster.Abridge(message)}}}
			return explain(r.collection, fmt.Errorf("%s on the target: %w", r.verb, cause))
		}
		n, _ := result.Lookup("n").AsInt64OK()
		affected += int(n)
	}
	if len(results) < r.count {
		return fmt.Errorf("the target answered only %d of %d statements", len(results), r.count)
	}
	return r.judge(affected)
}

// encodeBulk returns a bulkWrite of as many of the first requests as fit in one.
func encodeBulk(target *cluster.Cluster, requests []request) (command bson.Raw, count int) {
	start, dst := bsoncore.AppendDocumentStart(nil)
	dst = bsoncore.AppendInt32Element(dst, "bulkWrite", 1)
	dst = appendBypasses(dst, target, requests[0].collection)
	ops, dst := bsoncore.AppendArrayElementStart(dst, "ops")
	namespaces, statements := bsoncore.NewArrayBuilder(), 0
	for _, r := range requests {
		if r.bytes() > gatheredBytes || statements+r.count > commandStatements {
			break
		}
		longer := r.appendOps(dst, statements, count)
		if longer == nil {
			break
		}
		namespaces.AppendDocument(bsoncore.NewDocumentBuilder().AppendString("ns", r.collection.TargetName().String()).
			AppendBinary("collectionUUID", bson.TypeBinaryUUID, r.collection.Target[:]).Build())
		dst, statements, count = longer, statements+r.count, count+1
	}
	dst = bsoncore.AppendArrayElement(rawbson.EndDocument(dst, ops), "nsInfo", namespaces.Build())
	dst = bsoncore.AppendDocumentElement(dst, "cursor", bsoncore.NewDocumentBuilder().AppendInt32("batchSize", commandStatements+1).Build())
	return rawbson.EndDocument(dst, start), count
}

// appendOps returns nil if the command would be too large. A statement can be far larger than its diff.
func (r request) appendOps(dst []byte, first, namespace int) []byte {
	var statement []byte
	for n := range r.count {
		op, longer := bsoncore.AppendDocumentElementStart(dst, strconv.Itoa(first+n))
		statement = r.appendStatement(statement[:0], n)
		dst = rawbson.EndDocument(appendAsOp(bsoncore.AppendInt32Element(longer, r.verb, int32(namespace)), r.verb, statement), op)
		if len(dst) > commandBytes {
			return nil
		}
	}
	return dst
}

// appendAsOp appends the fields of an insert, update or delete command's statement, by the names that bulkWrite has for them.
func appendAsOp(dst []byte, verb string, statement []byte) []byte {
	if verb == "insert" {
		return bsoncore.AppendDocumentElement(dst, "document", statement)
	}
	for name, value := range rawbson.Fields(statement) {
		switch name {
		case "q":
			dst = bsoncore.AppendValueElement(dst, "filter", value)
		case "u":
			dst = bsoncore.AppendValueElement(dst, "updateMods", value)
		case "limit":
			dst = bsoncore.AppendBooleanElement(dst, "multi", value.Int32() == 0)
		default:
			dst = bsoncore.AppendValueElement(dst, name, value)
		}
	}
	return dst
}
