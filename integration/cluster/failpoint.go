package cluster

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Failpoint is a fault that has been switched on in one server.
type Failpoint struct {
	server *Server
	name   string
	// earlierHits is the server's count of hits from before it was switched on.
	earlierHits int64
}

// Fail switches a failpoint on. A nil mode keeps it on; others are {times: n} and {skip: n}.
func (s *Server) Fail(ctx context.Context, name string, mode, data bson.M) (*Failpoint, error) {
	command := bson.D{{Key: "configureFailPoint", Value: name}, {Key: "mode", Value: "alwaysOn"}}
	if mode != nil {
		command[1].Value = mode
	}
	if data != nil {
		command = append(command, bson.E{Key: "data", Value: data})
	}
	reply, err := s.Admin(ctx, command)
	if err != nil {
		return nil, err
	}
	failpoint := &Failpoint{server: s, name: name, earlierHits: reply.Lookup("count").AsInt64()}
	s.failpoints.Store(name, failpoint)
	return failpoint, nil
}

// AwaitHit returns once an operation has run into the failpoint, or fails after a minute.
func (f *Failpoint) AwaitHit(ctx context.Context) error {
	_, err := f.server.Admin(ctx, bson.D{
		{Key: "waitForFailPoint", Value: f.name},
		{Key: "timesEntered", Value: f.earlierHits + 1},
		{Key: "maxTimeMS", Value: time.Minute.Milliseconds()},
	})
	return err
}

// Clear switches the failpoint off.
func (f *Failpoint) Clear(ctx context.Context) error {
	f.server.failpoints.Delete(f.name)
	_, err := f.server.Admin(ctx, bson.D{{Key: "configureFailPoint", Value: f.name}, {Key: "mode", Value: "off"}})
	return err
}
