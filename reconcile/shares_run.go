package reconcile

import (
	"context"
	"time"

	"pcsm/replicate/clock"
	"pcsm/replicate/pace"
)

// This file is an invocation that was given no share, and so runs all of them.

// errPartitioned ends a run that has taken the replication for one with other shares, or with none.
var errPartitioned = misuse("the replication has been divided into other shares")

func (in *Instance) runShares(ctx context.Context, options Options) (Result, error) {
	started := time.Now()
	shares, err := in.shares(ctx, true)
	if err != nil {
		return Result{Role: Standby}, err
	} else if len(shares) == 1 {
		return in.run(ctx, options)
	}
	// A resident process begins anew as soon as any share has ended.
	ctx, endAll := context.WithCancel(ctx)
	defer endAll()
	following, endFollowers := context.WithCancel(ctx)
	defer endFollowers()
	decided, noteDecided := context.WithCancel(ctx)
	var firstErr error
	results, err := fromEach(shares, func(share *Instance) (result Result, err error) {
		if share.config.MaxRate > 0 {
			share.config.MaxRate = max(1, share.config.MaxRate/len(shares))
		}
		if share.address.Share == 0 {
			defer func() {
				// What is left for the others is to undo their part.
				if firstErr = err; err != nil && options.Goal == FinalizeDone {
					time.AfterFunc(firstContact, endFollowers)
				}
				noteDecided()
			}()
		}
		if options.Resident {
			defer endAll()
		}
		// Each needs its own pool of connections, or one's batches could starve another's lease.
		if err := share.connect(); err != nil {
			return Result{}, err
		}
		defer share.Close()
		if share.address.Share > 0 && options.Goal == FinalizeDone {
			return share.followFirst(following, decided, options.RunFor)
		}
		return share.run(ctx, options)
	})
	noteDecided()
	// The first share's error has the cause of any other's.
	if options.Goal == FinalizeDone && firstErr != nil {
		err = firstErr
	}
	return in.joinResults(results, started), err
}

// followFirst finalizes a share once the first has asked it to.
func (in *Instance) followFirst(ctx, decided context.Context, runFor time.Duration) (result Result, err error) {
	for began := time.Now(); ; clock.Sleep(decided, standbyPoll) {
		last := decided.Err() != nil
		if d, readErr := in.clusters.Load().store.Read(ctx); last || readErr == nil && (d.State == Finalizing || d.State == Finalized) {
			options := Options{Goal: FinalizeDone}
			if runFor > 0 {
				options.RunFor = max(pace.DrainTime, runFor-time.Since(began))
			}
			if result, err = in.run(ctx, options); err == nil || last {
				return result, err
			}
		}
	}
}

func (in *Instance) joinResults(results []Result, started time.Time) Result {
	all := results[0]
	for _, result := range results[1:] {
		all.EventsApplied, all.DocumentsCopied = all.EventsApplied+result.EventsApplied, all.DocumentsCopied+result.DocumentsCopied
		if result.Role == Active && all.Role != Active {
			all.Role, all.Term = Active, result.Term
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), in.clusters.Load().cleanUpTimeout())
	defer cancel()
	all.Status, all.Duration = nil, time.Since(started)
	if status, err := in.Status(ctx); err == nil {
		all.Status = &status
	}
	return all
}
