package reconcile

import (
	"cmp"
	"slices"
	"time"
)

// This file makes one status of those of all shares. Each figure is that of the share that is worst off, or the total.

// unattendedAfter suits a schedule of every minute or oftener, as the alerts do.
const unattendedAfter = 3 * time.Minute

// urgency orders the states, so that the one which most needs attention stands for all.
var urgency = []State{Finalized, Idle, Paused, Running, Finalizing, Failed}

func joinStatuses(shares []Status) Status {
	all := shares[0]
	all.Share, all.Shares, all.InitialSync, all.Members = nil, shares, &InitialSync{Completed: true, CloneCompleted: true}, nil
	all.EventsRead, all.EventsApplied, all.CollectionsLeft = 0, 0, 0
	all.LargestLeft, all.UnderWay, all.Translations, all.NotCopied = nil, nil, nil, nil
	if all.Finalization != nil {
		all.Finalization = new(*all.Finalization)
	}
	var verifies, repairs []*Sweep
	for n := range shares {
		share := &shares[n]
		hasWork := share.State == Running || share.State == Finalizing || share.State == Idle
		if share.Unattended = hasWork && share.Lease.Holder == "" && share.Now.Sub(share.LastSuccess) > unattendedAfter; share.Unattended {
			share.WaitingFor = cmp.Or(share.WaitingFor, &WaitingFor{What: "a run, as nobody is running it", Since: share.LastSuccess})
		}
		all.addState(*share)
		all.addProgress(*share)
		verifies, repairs = append(verifies, share.Verification), append(repairs, share.Repair)
	}
	all.Verification, all.Repair = joinSweeps(verifies), joinSweeps(repairs)
	return all
}

func (s *Status) addState(share Status) {
	prefix := share.Share.String() + ": "
	if slices.Index(urgency, share.State) > slices.Index(urgency, s.State) || share.State == s.State && s.Info == replicating {
		s.State, s.Info = share.State, share.Info
	}
	if share.Error != "" && (share.Share.Index == 0 || s.Error == "" || s.OK && !share.OK) {
		s.Error, s.publicError, s.GoOnWithout = prefix+share.Error, prefix+share.publicError, share.GoOnWithout
	}
	// The first share's wait is mostly for another.
	if share.WaitingFor != nil && (!s.Unattended && share.Unattended || s.WaitingFor == nil || share.Share.Index == 0) {
		s.WaitingFor = new(*share.WaitingFor)
		s.WaitingFor.What += " (" + share.Share.String() + ")"
	}
	s.OK, s.Differs, s.Unattended = s.OK && share.OK, s.Differs || share.Differs, s.Unattended || share.Unattended
	s.PausedBefore = s.PausedBefore && share.PausedBefore
	s.DelayWarning = cmp.Or(s.DelayWarning, share.DelayWarning)
	for _, member := range share.Members {
		if !slices.ContainsFunc(s.Members, func(m Member) bool { return m.InstanceID == member.InstanceID }) {
			s.Members = append(s.Members, member)
		}
	}
	if own, other := s.Finalization, share.Finalization; own != nil && other != nil && share.Share.Index > 0 {
		own.UnsuccessfulIndexes, own.Incomplete = slices.Concat(own.UnsuccessfulIndexes, other.UnsuccessfulIndexes), cmp.Or(own.Incomplete, other.Incomplete)
	}
}

func (s *Status) addProgress(share Status) {
	s.EventsRead, s.EventsApplied = s.EventsRead+share.EventsRead, s.EventsApplied+share.EventsApplied
	s.CollectionsLeft, s.LagTimeSeconds = s.CollectionsLeft+share.CollectionsLeft, max(s.LagTimeSeconds, share.LagTimeSeconds)
	s.LargestLeft = append(s.LargestLeft, share.LargestLeft[:min(2, len(share.LargestLeft))]...)
	s.UnderWay, s.Translations = append(s.UnderWay, share.UnderWay...), append(s.Translations, share.Translations...)
	for _, name := range share.NotCopied {
		if !slices.Contains(s.NotCopied, name) {
			s.NotCopied = append(s.NotCopied, name)
		}
	}
	if share.LastSuccess.Before(s.LastSuccess) {
		s.LastSuccess = share.LastSuccess
	}
	own, other := s.LastReplicatedOpTime, share.LastReplicatedOpTime
	if s.Level = s.Level && share.Level && (s.sealedTogether || own != nil && *own == *other); own != nil && (other == nil || other.ISODate.Before(own.ISODate)) {
		s.LastReplicatedOpTime = other
	}
	total, clone := s.InitialSync, cmp.Or(share.InitialSync, &InitialSync{})
	total.Completed, total.CloneCompleted = total.Completed && clone.Completed, total.CloneCompleted && clone.CloneCompleted
	total.EstimatedCloneSizeBytes += clone.EstimatedCloneSizeBytes
	total.ClonedSizeBytes, total.ClonedDocuments = total.ClonedSizeBytes+clone.ClonedSizeBytes, total.ClonedDocuments+clone.ClonedDocuments
	if own, other := s.PeriodicVerify, share.PeriodicVerify; own != nil && other != nil && other.LastCompletedAt.Before(own.LastCompletedAt) {
		s.PeriodicVerify = other
	}
}

// joinSweeps is nil if no share has one. It is completed only if all are.
func joinSweeps(sweeps []*Sweep) *Sweep {
	var all *Sweep
	for _, one := range sweeps {
		switch {
		case one == nil:
		case all == nil:
			all = new(*one)
		default:
			all.add(*one)
		}
	}
	return all
}

func (s *Sweep) add(other Sweep) {
	if s.Error == "" {
		s.Error, s.publicError = other.Error, other.publicError
	}
	if other.CompletedAt.After(s.CompletedAt) {
		s.CompletedAt = other.CompletedAt
	}
	if s.Completed = s.Completed && other.Completed; !s.Completed {
		s.CompletedAt = time.Time{}
	}
	s.EstimatedBytes, s.Bytes, s.Documents = s.EstimatedBytes+other.EstimatedBytes, s.Bytes+other.Bytes, s.Documents+other.Documents
	s.Missing, s.Different, s.Extra, s.Catalog = s.Missing+other.Missing, s.Different+other.Different, s.Extra+other.Extra, s.Catalog+other.Catalog
	s.Unmendable, s.Saved, s.SavedIn = s.Unmendable+other.Unmendable, s.Saved+other.Saved, cmp.Or(s.SavedIn, other.SavedIn)
	s.Collections, s.Differences = slices.Concat(s.Collections, other.Collections), slices.Concat(s.Differences, other.Differences)
}
