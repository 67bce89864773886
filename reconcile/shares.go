package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"pcsm/lease"
	"pcsm/replicate/state"
)

// A partitioned replication is several, one for each share of its collections, each with a lease and a state of its own.
// The first share's state is where a whole replication's would be. It is started first, and decides how all of them end.
// This file is how one command covers them all.

// Share is one of Count, numbered from zero.
type Share struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

func (s Share) String() string { return fmt.Sprintf("share %d/%d", s.Index, s.Count) }

func shareOf(d state.Replication) Share {
	return Share{Index: d.Plan.Selection.Share.Index, Count: d.Plan.Selection.Share.Count}
}

func parsePartition(text string) (Share, error) {
	if text = strings.TrimSpace(text); text == "" {
		return Share{}, nil
	}
	first, second, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(strings.TrimSpace(first))
	count, countErr := strconv.Atoi(strings.TrimSpace(second))
	switch {
	case indexErr != nil || countErr != nil || count < 1:
		return Share{}, errors.New("--partition takes I/N, such as 0/4 for the first of four shares")
	case count > state.MostShares:
		return Share{}, fmt.Errorf("--partition allows at most %d shares", state.MostShares)
	case index < 0 || index >= count:
		return Share{}, fmt.Errorf("--partition counts from 0, so of %d shares the last is %d/%[1]d", count, count-1)
	}
	return Share{Index: index, Count: count}, nil
}

// forShare returns an instance that works on one share, with this one's clients.
func (in *Instance) forShare(share Share) *Instance {
	return in.at(state.Address{Name: in.address.Name, Share: share.Index}, share)
}

func (in *Instance) at(address state.Address, share Share) *Instance {
	other := &Instance{config: in.config, selection: in.selection, layout: in.layout, log: in.log, partition: in.partition, address: address, share: share, term: in.term}
	if share.Count > 0 {
		other.log = in.log.With("share", share.Index)
	}
	if address != in.address {
		other.term = new(atomic.Int64)
	}
	own, c := in.candidate, in.clusters.Load()
	other.candidate, _ = lease.NewCandidate(own.ID, own.Host, own.Port, own.TTL, own.Margin, other.log) // These have passed once.
	borrowed := &clusters{source: c.source, target: c.target, layout: c.layout, borrowed: true}
	borrowed.targetFit.Store(c.targetFit.Load())
	other.use(borrowed)
	return other
}

// first is the instance that has the first share's state, or that of a replication without shares.
func (in *Instance) first() *Instance {
	if in.address.Share == 0 {
		return in
	}
	return in.forShare(Share{Count: in.share.Count})
}

// shares returns an instance for each share, or just one. With seed, it gives each share its state if a start was cut short.
func (in *Instance) shares(ctx context.Context, seed bool) (shares []*Instance, err error) {
	var first state.Replication
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		if first, err = c.store.OfShare(0).Read(ctx); state.Unreadable(err) {
			return nil // Each command has its own answer to that.
		} else if err != nil || !seed {
			return err
		}
		return in.first().seedShares(ctx, first)
	})
	for index := range shareOf(first).Count {
		shares = append(shares, in.forShare(Share{Index: index, Count: shareOf(first).Count}))
	}
	if shares == nil {
		shares = []*Instance{in.first()}
	}
	return shares, err
}

// onShares runs a function for every share at once.
func (in *Instance) onShares(ctx context.Context, run func(share *Instance) error) error {
	_, err := fromShares(ctx, in, func(share *Instance) (struct{}, error) { return struct{}{}, run(share) })
	return err
}

// fromShares is onShares with results, in the order of the shares.
func fromShares[T any](ctx context.Context, in *Instance, run func(share *Instance) (T, error)) ([]T, error) {
	shares, err := in.shares(ctx, false)
	if err != nil {
		return nil, err
	}
	return fromEach(shares, run)
}

func fromEach[T any](shares []*Instance, run func(share *Instance) (T, error)) ([]T, error) {
	results, failures := make([]T, len(shares)), make([]error, len(shares))
	var running sync.WaitGroup
	for n, share := range shares {
		running.Go(func() { results[n], failures[n] = run(share) })
	}
	running.Wait()
	// An error that every share has met is the replication's.
	if first := failures[0]; first != nil && !slices.ContainsFunc(failures, func(err error) bool { return err == nil || err.Error() != first.Error() }) {
		return results, first
	}
	for n, err := range failures {
		if err != nil {
			failures[n] = fmt.Errorf("%s: %w", shares[n].share, err)
		}
	}
	return results, errors.Join(failures...)
}

// ballot lets shares change their states only if none of them refuses.
type ballot struct {
	voting  sync.WaitGroup
	refused atomic.Bool
}

// voter returns the function with which one share votes, and hears whether all agree. Only its first vote counts.
func (b *ballot) voter() func(agrees bool) bool {
	b.voting.Add(1)
	var once sync.Once
	return func(agrees bool) bool {
		once.Do(func() {
			b.refused.CompareAndSwap(false, !agrees)
			b.voting.Done()
		})
		b.voting.Wait()
		return !b.refused.Load()
	}
}

// isGivenShare says that the user has chosen the instance's share.
func (in *Instance) isGivenShare() bool { return in.config.OneShare && in.partition.Count > 1 }

// checkShare is about whether the instance works on what the stored replication has at its address.
func (in *Instance) checkShare(d state.Replication) error {
	switch stored := shareOf(d); {
	case d.State == Idle || stored == in.share:
		return nil
	case in.config.OneShare && in.partition.Count > 0:
		return errOtherShares(stored.Count)
	}
	return errPartitioned
}

// isHeldUp says that a share has begun or finished its part of a finalize, and that another has failed. It must not refuse that one's remedy.
func (c *clusters) isHeldUp(ctx context.Context, d state.Replication) bool {
	if d.State != Finalizing && d.State != Finalized {
		return false
	}
	for index := range shareOf(d).Count {
		if other, err := c.store.OfShare(index).Read(ctx); err == nil && other.State == Failed {
			return true
		}
	}
	return false
}
