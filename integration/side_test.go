package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/cluster"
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
