package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"pcsm/replicate/change"
)

func TestTheScoutStopsWhereTheRunWillNotGet(t *testing.T) {
	for name, c := range map[string]struct {
		taken         change.Token
		elapsed, left time.Duration
		stops         bool
	}{
		"with time for all that it has found":        {"b", 4 * time.Second, 4 * time.Second, false},
		"with time for half":                         {"b", 4 * time.Second, 2 * time.Second, true},
		"before a rate is known":                     {"", time.Second, time.Second, false},
		"while a batch waits for more, however late": {"d", 4 * time.Second, -time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			l := lead{started: time.Now().Add(-c.elapsed)}
			for _, token := range []change.Token{"a", "b", "c", "d"} {
				l.add(cut{token: token, bytes: 1000})
			}

			assert.Equal(t, c.stops, l.outlasts(c.taken, c.left))
		})
	}
}
