package integration

import (
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/proxy"
)

// links are one instance's own ways to the two primaries.
type links struct{ source, target *proxy.Proxy }

func (p *pair) newLinks() links { return links{p.source.newLink(), p.target.newLink()} }

func (s side) newLink() *proxy.Proxy {
	s.t.Helper()
	link, err := proxy.Start(s.primary().Address())
	require.NoError(s.t, err)
	s.t.Cleanup(link.Close)
	return link
}

// through returns a pair whose pcsm reaches the clusters by links, under an appName.
func (p *pair) through(l links, name string) *pair {
	return p.withURIs(l.source.URI("appName="+name), l.target.URI("appName="+name))
}

// failCommands makes the primary answer commands of the client with an appName as data says. A nil mode is every time.
func (s side) failCommands(app string, mode, data bson.M, commands ...string) (awaitHit, clear func()) {
	s.t.Helper()
	data["appName"], data["failCommands"] = app, commands
	failpoint := s.fail("failCommand", mode, data)
	return func() { s.t.Helper(); require.NoError(s.t, failpoint.AwaitHit(s.t.Context())) },
		func() { s.t.Helper(); require.NoError(s.t, failpoint.Clear(s.t.Context())) }
}

// blocking is the data of a failpoint that delays a command, which then runs even if its client is gone.
func blocking(milliseconds int) bson.M {
	return bson.M{"blockConnection": true, "blockTimeMS": milliseconds}
}

// unacknowledged is the data of a failpoint that runs a command, and then denies that a majority has it.
func unacknowledged() bson.M {
	return bson.M{"writeConcernError": bson.M{"code": 64, "errmsg": "waiting for replication timed out", "errInfo": bson.M{"wtimeout": true}}}
}
