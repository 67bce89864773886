// Package pushgateway turns a replication's status into Prometheus metrics,
// for a Pushgateway or for a scrape.
//
// A Pushgateway keeps a group for ever, adds nothing up and lets the last push
// win. So the values come from the status in the target, which is the same for
// every instance, and whatever ages is a time that queries subtract from time().
package pushgateway

import (
	"cmp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"pcsm/reconcile"
)

const prefix = "percona_clustersync_mongodb_"

// metric is a family of series.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc(prefix+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string) metric {
	return metric{prometheus.NewDesc(prefix+name, help, nil, nil), prometheus.CounterValue}
}

var (
	active      = gauge("ha_active", "1 for the instance that holds the lease, 0 for one that waits.", "instance_id", "host")
	term        = gauge("ha_term", "The lease's term. Every acquisition raises it.")
	transitions = counter("ha_role_transitions_total", "Times that an instance became ACTIVE or gave that up.")
	failovers   = counter("ha_failovers_total", "Takeovers of a lease that was not released.")

	lag             = gauge("lag_time_seconds", "How far the target was behind the source when this was reported.")
	eventsRead      = counter("events_read_total", "Change events read from the source.")
	eventsApplied   = counter("events_applied_total", "Change events applied to the target.")
	copiedDocuments = counter("copy_insert_document_total", "Documents that the clone has copied.")
	copiedBytes     = counter("copy_insert_size_bytes_total", "Bytes that the clone has copied.")
	estimatedBytes  = gauge("estimated_total_size_bytes", "Estimated bytes of the whole clone.")
	cloneCompleted  = gauge("clone_completed", "1 once the clone has copied every document.")

	leaseExpiry  = gauge("lease_expiry_timestamp_seconds", "When the lease ends unless it is renewed.")
	checkpoint   = gauge("checkpoint_timestamp_seconds", "The source's time up to which the target is complete.")
	lastSuccess  = gauge("last_success_timestamp_seconds", "When an ACTIVE instance last found nothing wrong.")
	waitingSince = gauge("waiting_since_timestamp_seconds", "Since when the replication has had work and not moved, or 0.")
	oplogOldest  = gauge("oplog_oldest_timestamp_seconds", "The time of the source's oldest oplog entry.")
	hostLastSeen = gauge("host_last_seen_timestamp_seconds", "When each of the most recent hosts last ran pcsm.", "host")

	delay         = gauge("delay_seconds", "How far the target is kept behind on purpose.")
	differs       = gauge("differs", "1 from when a difference is found until a repair or a later verify shows that it is gone.")
	lastVerify    = gauge("last_verify_timestamp_seconds", "When the last verify of everything ended, or 0.")
	verifyOverdue = gauge("verify_overdue_timestamp_seconds", "From when the periodic verify is overdue, or 0 without one.")

	state         = gauge("state", "1 for the replication's state, 0 for the others.", "state")
	shares        = gauge("shares", "How many shares a partitioned replication has. Each reports it in a group of its own.", "replication")
	lastRunFailed = gauge("last_run_failed", "1 if the invocation that ended last ended in an error.")
)

// series is a fixed set of values, as a prometheus.Collector.
type series []prometheus.Metric

// Describe describes nothing, because which series exist depends on the status.
func (series) Describe(chan<- *prometheus.Desc) {}

// Collect sends the values.
func (s series) Collect(out chan<- prometheus.Metric) {
	for _, m := range s {
		out <- m
	}
}

func (s *series) add(m metric, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = labelValue(label)
	}
	*s = append(*s, prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...))
}

// addTime leaves out a time that is unknown: as 0 it would read as 1970.
func (s *series) addTime(m metric, t time.Time, labels ...string) {
	if !t.IsZero() {
		s.add(m, float64(t.UnixMilli())/1000, labels...)
	}
}

// addTimeOrZero is for a time that can go away again. A push replaces only the series that it has.
func (s *series) addTimeOrZero(m metric, t time.Time) {
	s.add(m, float64(max(0, t.UnixMilli()))/1000)
}

func (s *series) addBool(m metric, yes bool, labels ...string) {
	value := 0.0
	if yes {
		value = 1
	}
	s.add(m, value, labels...)
}

// labelValue repairs text that Prometheus would refuse.
func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// addReplication adds everything that is not about one instance.
func (s *series) addReplication(group Group, status reconcile.Status) {
	if status.Share != nil {
		s.add(shares, float64(status.Share.Count), group.replication())
	}
	s.add(term, float64(status.Lease.Term))
	s.add(transitions, float64(status.Lease.Transitions))
	s.add(failovers, float64(status.Lease.Failovers))
	s.add(lag, float64(status.LagTimeSeconds))
	s.add(eventsRead, float64(status.EventsRead))
	s.add(eventsApplied, float64(status.EventsApplied))

	var clone reconcile.InitialSync
	if status.InitialSync != nil {
		clone = *status.InitialSync
	}
	s.add(copiedDocuments, float64(clone.ClonedDocuments))
	s.add(copiedBytes, float64(clone.ClonedSizeBytes))
	s.add(estimatedBytes, float64(clone.EstimatedCloneSizeBytes))
	s.addBool(cloneCompleted, clone.CloneCompleted)

	s.addTime(leaseExpiry, status.Lease.ExpiresAt)
	s.addTime(lastSuccess, status.LastSuccess)
	s.addTimeOrZero(waitingSince, cmp.Or(status.WaitingFor, &reconcile.WaitingFor{}).Since)
	s.add(delay, float64(status.DelaySeconds))
	s.addBool(differs, status.Differs)
	periodic := cmp.Or(status.PeriodicVerify, &reconcile.PeriodicVerify{})
	s.addTimeOrZero(lastVerify, periodic.LastCompletedAt)
	s.addTimeOrZero(verifyOverdue, periodic.OverdueAt)
	s.addTime(oplogOldest, status.OldestOplogEntry)
	if status.LastReplicatedOpTime != nil {
		s.addTime(checkpoint, status.LastReplicatedOpTime.ISODate)
	}
	for _, host := range status.Hosts {
		s.addTime(hostLastSeen, host.LastSeen, host.Name)
	}
	for _, each := range reconcile.States() {
		s.addBool(state, each == status.State, string(each))
	}
}

// groupSeries is what any instance pushes: the replication, and every live member.
func groupSeries(group Group, status reconcile.Status) series {
	var s series
	s.addReplication(group, status)
	holder := status.Lease.Holder
	holderMissing := holder != ""
	for _, member := range status.Members {
		s.addBool(active, member.InstanceID == holder, member.InstanceID, member.Host)
		holderMissing = holderMissing && member.InstanceID != holder
	}
	if holderMissing {
		// A lease with a long TTL outlives its holder's heartbeat.
		s.addBool(active, true, holder, "")
	}
	return s
}

// Scrape is what one instance serves at /metrics. It names only its own role,
// because the other members are scraped too. The status is nil if the target
// could not be read.
func Scrape(group Group, self reconcile.Member, status *reconcile.Status) prometheus.Collector {
	var s series
	s.addBool(active, self.Role == reconcile.Active, self.InstanceID, self.Host)
	if status != nil {
		s.addReplication(group, *status)
	}
	return prometheus.WrapCollectorWith(prometheus.Labels{groupLabel: labelValue(group.String())}, s)
}
