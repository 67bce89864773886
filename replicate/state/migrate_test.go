package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
)

func TestTheFlagsOfAnEarlierEntryBecomeItsPhase(t *testing.T) {
	for text, want := range map[string]catalog.Collection{
		`{"created": false, "described": false}`:                                         {Phase: catalog.Absent},
		`{"created": false, "skipped": "why"}`:                                           {Phase: catalog.Skipped, SkipReason: "why"},
		`{"created": true, "unarranged": true}`:                                          {Phase: catalog.Arranging},
		`{"created": true, "stale": true, "described": true}`:                            {Phase: catalog.Stale, Description: catalog.Described},
		`{"created": true, "described": true, "gone": true}`:                             {Phase: catalog.Following, Description: catalog.Gone},
		`{"created": true, "described": false, "gone": true}`:                            {Phase: catalog.Following},
		`{"phase": "stale", "description": "described"}`:                                 {Phase: catalog.Stale, Description: catalog.Described},
		`{"created": true, "twinKey": {"$binary": {"base64": "AQ==", "subType": "00"}}}`: {Phase: catalog.Following, TargetShardKey: catalog.Spec{1}},
	} {
		var stored entry
		require.NoError(t, bson.Unmarshal(encode(t, text), &stored))
		assert.Equal(t, want, *stored.upgraded(), text)
	}
}

func TestAnEarlierCheckpointReadsTheSameBeforeAndAfterItsFirstFence(t *testing.T) {
	verified := time.Unix(100, 0)
	milestones := Milestones{Generation: "g", Verify: Sweep{Request: "v", CompletedAt: verified}}
	for _, fenced := range []bool{false, true} {
		slots := map[int]slot{
			0:                  {Verified: Tally{Found: map[string]int64{Missing: 1}}},
			format1ControlSlot: {Control: Control{Milestones: milestones}, Counts: Counts{CopiedDocuments: 5}},
		}
		if fenced {
			slots[lease.Control] = slot{}
		}

		upgradeSlots(slots)

		merged := merge(slots)
		assert.Equal(t, milestones, merged.Milestones)
		assert.Equal(t, verified, merged.DifferedAt)
		assert.EqualValues(t, 5, merged.Counts.CopiedDocuments)
	}
}
