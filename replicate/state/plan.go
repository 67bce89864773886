package state

import (
	"cmp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// Plan is what the user has asked for. It is fixed for the life of an Engine.
type Plan struct {
	// Generation names the replication. A new one starts from nothing.
	Generation string              `bson:"generation"`
	Selection  selection.Selection `bson:"selection"`
	// Former are the selections before each amendment.
	Former       []selection.Selection  `bson:"former,omitempty"`
	Layout       sharding.LayoutOptions `bson:"wishes"`
	DropExisting bool                   `bson:"dropExisting"`
	// Forced lets DropExisting replace collections that have been promoted.
	Forced bool `bson:"forced"`
	// Earlier are the replications that this target has had. They outlast a reset.
	Earlier []Past `bson:"earlier,omitempty"`
	// WayBack is what was copied from this target to the source, if the direction has been turned.
	WayBack *selection.Selection `bson:"wayBack,omitempty"`
	// Turns is the generation that copied it. Resumes says that the target goes on from what it had then.
	Turns   string `bson:"turns,omitempty"`
	Resumes bool   `bson:"resumes,omitempty"`
	// KeepExisting takes the target's collections for copies that need a repair.
	KeepExisting  bool `bson:"keepExisting,omitempty"`
	CopyUsers     bool `bson:"copyUsers,omitempty"`
	ProtectTarget bool `bson:"protectTarget,omitempty"`
	// Delay keeps the target that far behind, once it has been whole.
	Delay time.Duration `bson:"delay,omitempty"`
	// Before is a time of the source before which to pause, whatever the delay. PausedBefore says that it has.
	Before       bson.Timestamp `bson:"before,omitempty"`
	PausedBefore bool           `bson:"pausedBefore,omitempty"`
	// VerifyEvery is nil for the default, and zero for never. VerifyAskedAt is when a whole verify was last asked for.
	VerifyEvery   *time.Duration `bson:"verifyEvery,omitempty"`
	VerifyAskedAt time.Time      `bson:"verifyAskedAt,omitempty"`
	Verify        Request        `bson:"verify"`
	Repair        Request        `bson:"repair"`

	Unknown unknownFields `bson:",inline"`
}

// Adopts says that the replication begins with collections that the target has, in place of a clone.
func (p Plan) Adopts() bool { return p.Resumes || p.KeepExisting }

// DefaultVerifyEvery is for a plan that does not say.
const DefaultVerifyEvery = 7 * 24 * time.Hour

// LongestComparedDelay leaves a minute of the five for which a source keeps its snapshots by default.
const LongestComparedDelay = 4 * time.Minute

// VerifyPeriod is zero for never.
func (p Plan) VerifyPeriod() time.Duration {
	return *cmp.Or(p.VerifyEvery, new(DefaultVerifyEvery))
}

// HoldsBack says that the target is kept behind the source on purpose.
func (p Plan) HoldsBack() bool { return p.Delay > 0 || !p.Before.IsZero() }

// Comparable says that the source still has snapshots of the time at which the target stands.
func (p Plan) Comparable() bool { return p.Delay <= LongestComparedDelay }

// Request asks for a verify or a repair. Without an ID, it asks for nothing.
type Request struct {
	ID string    `bson:"id"`
	At time.Time `bson:"at"`
	// Only narrows it to some namespaces.
	Only selection.Selection `bson:"only,omitempty"`
	// Spread makes a verify take about that long, in the spare time of runs.
	Spread time.Duration `bson:"spread,omitempty"`
	// Restart makes a repair give up the checkpoint, and take up the stream at the present.
	Restart bool `bson:"restart"`
	// DropExisting lets a repair drop collections that pcsm did not create.
	DropExisting bool `bson:"dropExisting"`
	// FollowsLoss lets a repair that restarts follow a source that has lost history.
	FollowsLoss bool `bson:"followsLoss"`
	// SavedBefore is the checkpoint's count of saved documents when a repair was asked for.
	SavedBefore int64 `bson:"savedBefore"`
}

// Covers says that the request is about a collection. A repair that gives the checkpoint up is about all.
func (r Request) Covers(ns change.Namespace) bool { return r.Restart || r.Only.Has(ns.DB, ns.Name) }

// Whole says that it accounts for every earlier difference.
func (r Request) Whole() bool { return r.Restart || r.Only.IsAll() }

// Past is a replication that has ended.
type Past struct {
	Generation string              `bson:"generation"`
	SourceID   string              `bson:"sourceId"`
	Selection  selection.Selection `bson:"selection"`
	// Promoted says that it was finalized, which gave its selection to the target's applications.
	Promoted bool `bson:"promoted"`
	// Inexact says that its copy was incomplete then, or known to differ.
	Inexact bool `bson:"inexact,omitempty"`
	// Through is the source's time that it reached.
	Through bson.Timestamp `bson:"through"`
	// Turns is as in its plan.
	Turns string `bson:"turns,omitempty"`
}

// Ended returns the earlier replications with this one, which was from a source, as the last.
func (p Progress) Ended(sourceID string) []Past {
	if !p.Begun() {
		return p.Plan.Earlier
	}
	last := Past{
		Generation: p.Plan.Generation, SourceID: sourceID, Selection: p.Plan.Selection,
		Promoted: p.Checkpoint.Milestones.Sealed, Inexact: p.Inexact(),
		Through: p.Checkpoint.Lanes.Position().Through, Turns: p.Plan.Turns,
	}
	repeated := func(past Past) bool {
		return past.SourceID == last.SourceID && past.Promoted == last.Promoted && past.Selection.Equal(last.Selection)
	}
	return append(slices.DeleteFunc(slices.Clone(p.Plan.Earlier), repeated), last)
}

// LastFrom returns the latest of the replications that was from a source.
func LastFrom(earlier []Past, sourceID string) (Past, bool) {
	for _, past := range slices.Backward(earlier) {
		if past.SourceID == sourceID {
			return past, true
		}
	}
	return Past{}, false
}

// Mirrors says that a target's collection once had an equal on the source, and so is a difference if the source lacks it now.
func (p Plan) Mirrors(listed catalog.Listed, owners Owners, sourceID string) bool {
	wentToSource := p.WayBack != nil && p.WayBack.Has(listed.DB, listed.Name) && !listed.Skipped()
	return wentToSource || owners.CopiedFrom(listed, sourceID)
}
