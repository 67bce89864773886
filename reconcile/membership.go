package reconcile

import (
	"context"
	"sync"
	"time"

	"pcsm/lease"
)

// membership keeps a run among the live instances.
type membership struct {
	heartbeats sync.WaitGroup
	roleChange chan struct{}
}

// join makes this instance a member until the invocation finishes.
func (r *run) join() {
	if r.membership.joined() {
		return
	}
	r.membership.roleChange = make(chan struct{}, 1)
	// A heartbeat that is cut short can land after the run has left, and make it a member again.
	patient, giveUp := context.WithCancel(context.Background())
	context.AfterFunc(r.stop, func() { time.AfterFunc(r.clusters().cleanUpTimeout()/4, giveUp) })
	r.membership.heartbeats.Go(func() {
		// The first is not cut short: even the briefest run shows its host.
		r.heartbeat(context.Background(), r.clusters().cleanUpTimeout())
		for {
			select {
			case <-r.stop.Done():
				return
			case <-r.membership.roleChange:
			case <-time.After(lease.HeartbeatInterval):
			}
			r.heartbeat(patient, lease.HeartbeatInterval)
		}
	})
}

func (m *membership) joined() bool { return m.roleChange != nil }

func (r *run) heartbeat(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.clusters().election.Heartbeat(ctx, string(r.in.Role()), r.in.term.Load()); err != nil {
		r.log.Debug("heartbeat failed", "error", err)
	}
}

// become changes the role: to ACTIVE in a term, or to STANDBY for zero.
func (r *run) become(term int64) {
	r.in.term.Store(term)
	select {
	case r.membership.roleChange <- struct{}{}:
	default:
	}
}
