package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pcsm/reconcile/preflight"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
)

// checkConnection returns the round trip to a side, and says whether that has answered.
func checkConnection(ctx context.Context, f *findings, side *cluster.Cluster) (time.Duration, bool) {
	roundTrip, err := preflight.RoundTrip(ctx, side)
	if !f.rule("connection", fmt.Sprintf("the %s is a round trip of %s away", side.Side, roundTrip.Round(10*time.Microsecond)), err) {
		failed := &f.all[len(f.all)-1]
		failed.Fix = "check the hosts, the replica set's name and the TLS options in --" + side.Side + ", and that this machine may reach them"
		if cluster.Denied(err) {
			failed.Message = "the " + side.Side + " does not accept the login"
			failed.Fix = "check the user, the password and authSource in --" + side.Side + "; characters such as @ : / % must be percent-encoded"
		}
	}
	return roundTrip, err == nil
}

// plan says what a replication copies and how busy its source is, and before the clone is complete what that takes.
func (c *clusters) plan(ctx context.Context, f *findings, selected selection.Selection, listing []catalog.Listed, cloned bool, toTarget time.Duration) {
	estimate := func(topic string, advice preflight.Advice, err error) {
		if restartTimeout(ctx); err != nil {
			f.warn(topic, "not known: "+err.Error(), "run `pcsm check` again")
		} else {
			f.advise(topic, advice)
		}
	}
	listing = slices.DeleteFunc(slices.Clone(listing), catalog.Listed.Skipped)
	sized, err := preflight.Measure(ctx, c.source, listing, func() { restartTimeout(ctx) })
	if err != nil {
		estimate("copied", preflight.Advice{}, err)
		return
	}
	f.advise("copied", preflight.Contents(sized)...)
	if unselected, err := c.unselected(ctx, selected); err != nil || len(unselected) > 0 {
		estimate("not selected", preflight.Advice{Message: some(unselected)}, err)
	}
	rate, err := preflight.WriteRate(ctx, c.source)
	if estimate("writes", rate, err); !cloned {
		f.advise("room", preflight.Room(ctx, c.target, sized))
		duration, err := preflight.CloneTime(ctx, c.source, sized, toTarget)
		estimate("clone time", duration, err)
	}
}
