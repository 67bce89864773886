package integration

import (
	"slices"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
)

var oneMember, threeMembers = cluster.Options{}, cluster.Options{Members: 3}

func (s side) othersThan(member *cluster.Server) []*cluster.Server {
	return slices.DeleteFunc(slices.Clone(s.Members), func(other *cluster.Server) bool { return other == member })
}

// replacePrimary elects another member, without waiting for an election timeout.
func (p *pair) replacePrimary(s side, old *cluster.Server) {
	p.t.Helper()
	p.await("another member is elected", func() bool {
		return slices.ContainsFunc(s.othersThan(old), func(member *cluster.Server) bool {
			_, err := member.Admin(p.t.Context(), bson.D{{Key: "replSetStepUp", Value: 1}})
			return err == nil
		})
	})
	p.await("the new primary takes writes", func() bool { return s.primary() != old })
}

// killPrimary replaces the primary after kill -9, and brings it back as a secondary.
func (p *pair) killPrimary(s side) {
	p.t.Helper()
	old := s.primary()
	old.Kill()
	p.replacePrimary(s, old)
	p.rejoin(old)
}

// rejoin restarts a member, and waits until it is a secondary.
func (p *pair) rejoin(member *cluster.Server) {
	p.t.Helper()
	require.NoError(p.t, member.Restart(p.t.Context()))
	p.await(member.Address()+" is a secondary", func() bool {
		hello, err := member.Admin(p.t.Context(), bson.D{{Key: "hello", Value: 1}})
		return err == nil && hello.Lookup("secondary").Boolean()
	})
}

// stepDownPrimary makes the primary give way to another member.
func (p *pair) stepDownPrimary(s side) {
	p.t.Helper()
	p.replacePrimary(s, s.primary())
}
