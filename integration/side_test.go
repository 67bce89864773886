package integration

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/cluster"
	"pcsm/integration/process"
)

// side is one cluster of a pair. Its methods take Extended JSON, and fail the test on any error.
type side struct {
	*cluster.Cluster
	t *testing.T
}

// document parses relaxed Extended JSON, and keeps the order of its fields.
func document(t *testing.T, text string) bson.D {
	t.Helper()
	var parsed bson.D
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &parsed), text)
	return parsed
}

func (s side) collection(namespace string) *mongo.Collection {
	database, name, _ := strings.Cut(namespace, ".")
	return s.Client.Database(database).Collection(name)
}

// do runs commands on a database, and returns the last reply.
func (s side) do(database string, commands ...string) (reply bson.Raw) {
	s.t.Helper()
	for _, command := range commands {
		var err error
		reply, err = s.Client.Database(database).RunCommand(s.t.Context(), document(s.t, command)).Raw()
		require.NoError(s.t, err, command)
		require.Zero(s.t, reply.Lookup("writeErrors"), "%s: %s", command, reply)
	}
	return reply
}

func (s side) insert(namespace string, documents ...string) {
	s.t.Helper()
	parsed := make([]bson.D, len(documents))
	for i, text := range documents {
		parsed[i] = document(s.t, text)
	}
	_, err := s.collection(namespace).InsertMany(s.t.Context(), parsed)
	require.NoError(s.t, err)
}

func (s side) count(namespace, filter string) int64 {
	s.t.Helper()
	count, err := s.collection(namespace).CountDocuments(s.t.Context(), document(s.t, filter))
	require.NoError(s.t, err)
	return count
}

// now is the cluster time of the latest write.
func (s side) now() bson.Timestamp {
	s.t.Helper()
	seconds, ordinal := s.do("admin", `{"ping": 1}`).Lookup("operationTime").Timestamp()
	return bson.Timestamp{T: seconds, I: ordinal}
}

func (s side) primary() *cluster.Server {
	s.t.Helper()
	primary, err := s.Primary(s.t.Context())
	require.NoError(s.t, err)
	return primary
}

// fail switches on a failpoint of a replica set's primary, as cluster.Server.Fail does.
func (s side) fail(name string, mode, data bson.M) *cluster.Failpoint {
	s.t.Helper()
	failpoint, err := s.primary().Fail(s.t.Context(), name, mode, data)
	require.NoError(s.t, err)
	return failpoint
}

// hold switches on a failpoint that stops operations, and returns a function
// that waits for one to stop there and another that lets them go on.
func (s side) hold(name string, data bson.M) (awaitHit, release func()) {
	s.t.Helper()
	failpoint := s.fail(name, nil, data)
	return func() { s.t.Helper(); require.NoError(s.t, failpoint.AwaitHit(s.t.Context())) },
		func() { s.t.Helper(); require.NoError(s.t, failpoint.Clear(s.t.Context())) }
}

// setParameter changes a server parameter until the test ends.
func (s side) setParameter(name string, value int) {
	s.t.Helper()
	primary := s.primary()
	reply, err := primary.Admin(s.t.Context(), bson.D{{Key: "setParameter", Value: 1}, {Key: name, Value: value}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		_, err := primary.Admin(context.Background(), bson.D{{Key: "setParameter", Value: 1}, {Key: name, Value: reply.Lookup("was")}})
		assert.NoError(s.t, err)
	})
}

// operations lists the server's operations and open transactions that match a filter on $currentOp.
func (s side) operations(filter string) (found []bson.Raw) {
	s.t.Helper()
	cursor, err := s.Client.Database("admin").Aggregate(s.t.Context(),
		[]bson.M{{"$currentOp": bson.M{"allUsers": true}}, {"$match": document(s.t, filter)}})
	require.NoError(s.t, err)
	require.NoError(s.t, cursor.All(s.t.Context(), &found))
	return found
}

// writesSince lists a replica set's later oplog entries that write, in a
// transaction or not, to a namespace that matches a regular expression.
func (s side) writesSince(since bson.Timestamp, namespaces string) (entries []string) {
	s.t.Helper()
	pattern := bson.Regex{Pattern: namespaces}
	cursor, err := s.collection("local.oplog.rs").Find(s.t.Context(), bson.M{
		"ts": bson.M{"$gt": since}, "op": bson.M{"$ne": "n"},
		"$or": []bson.M{{"ns": pattern}, {"o.applyOps.ns": pattern}},
	})
	require.NoError(s.t, err)
	for cursor.Next(s.t.Context()) {
		entries = append(entries, cursor.Current.String())
	}
	require.NoError(s.t, cursor.Err())
	return entries
}

// ids lists a collection's in their order. Strings are bare, and others Extended JSON.
func (s side) ids(namespace string) (ids []string) {
	s.t.Helper()
	for _, doc := range s.find(namespace, bson.M{}) {
		ids = append(ids, idOf(doc))
	}
	slices.Sort(ids)
	return ids
}

func idOf(doc bson.Raw) string {
	id := doc.Lookup("_id")
	if text, ok := id.StringValueOK(); ok {
		return text
	}
	if number, ok := id.AsInt64OK(); ok {
		return strconv.FormatInt(number, 10)
	}
	return id.String()
}

// awaitClient waits until the harness's client has found a restarted server.
func (s side) awaitClient() {
	s.t.Helper()
	require.NoError(s.t, process.Poll(s.t.Context(), func() error {
		_, err := s.Client.ListDatabaseNames(s.t.Context(), bson.M{})
		return err
	}))
}
