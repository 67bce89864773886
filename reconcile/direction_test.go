package reconcile

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/replicate/state"
)

func TestWhatASourceIsOfItsTarget(t *testing.T) {
	copied := func(promoted bool) upstream {
		return upstream{State: Idle, history: []state.Past{{SourceID: "target", Promoted: promoted}}}
	}
	turned := state.Replication{Plan: state.Plan{Earlier: []state.Past{{SourceID: "source"}}}}
	for name, c := range map[string]struct {
		target state.Replication
		source upstream
		want   relation
	}{
		"never a target":             {source: upstream{State: Idle}, want: unrelated},
		"a copy of a third":          {source: upstream{State: Running, SourceID: "third"}, want: unrelated},
		"being copied":               {source: upstream{State: Paused, SourceID: "target"}, want: copyInProgress},
		"being copied back":          {turned, upstream{State: Running, SourceID: "target"}, copyInProgress},
		"finalized":                  {source: copied(true), want: promotedCopy},
		"reset":                      {source: copied(false), want: abandonedCopy},
		"followed before":            {turned, copied(false), unrelated},
		"finalized, and is followed": {state.Replication{SourceID: "source"}, copied(true), unrelated},
	} {
		assert.Equal(t, c.want, relationOf(c.target, c.source, "source", "target"), name)
	}
}
