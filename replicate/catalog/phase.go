package catalog

import (
	"strings"

	"pcsm/replicate/change"
	"pcsm/replicate/selection"
)

// Phase is how a collection stands on the target. Only the methods in this file change it.
//
//	Absent ── Created ──> Arranging ── Arranged ──> Following ── MissEvents ──> Stale
//	  │  └─── Created, if it needs no sharding ─────────^  ^─────── Adopt ────────┘
//	  └─> Skipped                      Disown leads back to Absent from any phase on the target.
type Phase string

const (
	// Absent has no copy yet.
	Absent Phase = "absent"
	// Skipped will never have one.
	Skipped Phase = "skipped"
	// Arranging has an empty copy that is being sharded and spread, and takes no documents until then.
	Arranging Phase = "arranging"
	// Following has a copy that takes the stream's events.
	Following Phase = "following"
	// Stale has a copy that has missed events, and takes none until a repair reaches it.
	Stale Phase = "stale"
)

// Description says what the source answered when it was last asked for a collection.
type Description string

const (
	// Outdated must be asked for again before Options can be trusted. Its cap and its expiry are always current.
	Outdated  Description = ""
	Described Description = "described"
	// Gone was no longer there.
	Gone Description = "gone"
)

// OnTarget says that pcsm has made a copy of it.
func (c *Collection) OnTarget() bool { return c.Phase != Absent && c.Phase != Skipped }

// Created notes a new and empty copy.
func (c *Collection) Created(uuid change.UUID, toArrange bool) {
	c.Phase, c.Target, c.Replaces, c.TargetShardKey, c.FirstTargetShardKey = Following, uuid, false, nil, nil
	c.Unsuspended, c.ParksTTL, c.Shared = false, false, false
	if toArrange {
		c.Phase = Arranging
	}
}

// Arranged notes that the copy is sharded and spread.
func (c *Collection) Arranged() { c.Phase = Following }

// Adopt takes what the target has by its name for its copy.
func (c *Collection) Adopt(uuid change.UUID) { c.Phase, c.Target = Following, uuid }

// AdoptUnchecked takes one of the target's own collections for a copy that may differ in anything.
func (c *Collection) AdoptUnchecked(uuid change.UUID) {
	c.Phase, c.Target, c.Unsuspended = Stale, uuid, true
}

// MissEvents notes that the stream will not bring all that happens to it. An empty copy has nothing to miss.
func (c *Collection) MissEvents() {
	if c.Phase == Following {
		c.Phase = Stale
	}
}

// Disown notes that its copy is gone, or is about to be replaced.
func (c *Collection) Disown() {
	if c.OnTarget() {
		c.Phase, c.TargetShardKey = Absent, nil
		c.EndBuilds()
	}
}

// EndBuilds notes that its copy awaits no index build.
func (c *Collection) EndBuilds() {
	c.IndexesPending, c.Deferred, c.Building, c.AbortedBuilds = false, Deferred{}, nil, 0
}

// judge skips a collection that cannot be copied.
func (c *Collection) judge() {
	switch {
	case c.Phase != Absent:
	case c.Options.Has("encryptedFields") || strings.HasPrefix(c.SourceName.Name, "enxcol_."):
		c.Phase, c.SkipReason = Skipped, "Queryable Encryption"
	case onBuckets(c.Options):
		c.Phase, c.SkipReason = Skipped, "a view on the buckets of a time series, whose definition no server lists"
	case c.SourceName.Name == "system.js":
		c.Phase, c.SkipReason = Skipped, "stored functions"
	}
}

func onBuckets(options Spec) bool {
	on, _ := options.Get("viewOn").StringValueOK()
	return strings.HasPrefix(on, selection.BucketsPrefix)
}
