package main

import (
	"cmp"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"pcsm/pushgateway"
	"pcsm/reconcile"
)

// pushInterval is short enough that a dashboard can tell a renewed lease from an abandoned one.
const pushInterval = 5 * time.Second

// publisher sends metrics to the Pushgateway, if there is one. Its failures are warnings.
type publisher struct {
	gateway *pushgateway.Gateway
	log     *slog.Logger
	// groupName is the user's. targetName is the default, as last learned.
	groupName, targetName string
	// name and share are the instance's.
	name  string
	share reconcile.Share

	pushedAt    time.Time
	pushedLease reconcile.Lease
	failing     bool
}

func (p *program) newPublisher(c *cli.Context, instance *reconcile.Instance) (*publisher, error) {
	address, err := secret(c, "pushgateway")
	if err != nil || address == "" {
		return &publisher{}, err
	}
	gateway, err := pushgateway.New(address, c.String("pushgateway-ca-file"))
	if err != nil {
		return nil, reconcile.Verdict{Kind: reconcile.ErrUsage, Cause: err.Error()}
	}
	target, err := secret(c, "target")
	return &publisher{
		gateway: gateway, log: p.log, groupName: c.String("group-name"), targetName: replicaSetOption(target), name: instance.Name(), share: instance.Share(),
	}, err
}

// replicaSetOption names the group of a run that never reaches the target.
// The driver's parser is not used because it may query DNS.
func replicaSetOption(uri string) string {
	_, query, _ := strings.Cut(uri, "?")
	options, _ := url.ParseQuery(query) // It returns the options that it could read.
	for name, values := range options {
		if strings.EqualFold(name, "replicaSet") {
			return values[0]
		}
	}
	return ""
}

// due says whether a running invocation should push now: regularly, and at once when the holder changes.
func (m *publisher) due(status reconcile.Status) bool {
	return time.Since(m.pushedAt) >= pushInterval ||
		status.Lease.Term != m.pushedLease.Term || status.Lease.Holder != m.pushedLease.Holder
}

func (m *publisher) pushProgress(status reconcile.Status) {
	m.send(&status, func(group pushgateway.Group, status *reconcile.Status) error {
		return m.gateway.PushProgress(group, *status)
	})
}

func (m *publisher) pushOutcome(status *reconcile.Status, failed bool) {
	m.send(status, func(group pushgateway.Group, status *reconcile.Status) error {
		return m.gateway.PushOutcome(group, status, failed)
	})
}

// deleteGroup deletes those of all shares that a status has. It says whether it did.
func (m *publisher) deleteGroup(status *reconcile.Status) bool {
	return m.send(status, func(group pushgateway.Group, _ *reconcile.Status) error { return m.gateway.Delete(group) })
}

func (m *publisher) send(status *reconcile.Status, request func(pushgateway.Group, *reconcile.Status) error) bool {
	if m.gateway == nil {
		return false
	}
	if status != nil {
		m.targetName, m.pushedLease = cmp.Or(status.TargetName, m.targetName), status.Lease
	}
	group := pushgateway.Group{Target: cmp.Or(m.groupName, m.targetName), Name: m.name, Share: m.share.Index}
	if group.Target == "" {
		m.log.Warn("the Pushgateway was not updated: with the target out of reach, only --group-name can name the group")
		return false
	}
	var err error
	if status == nil || status.Shares == nil {
		err = request(group, status)
	}
	for n := 0; status != nil && n < len(status.Shares) && err == nil; n++ {
		group.Share = n
		err = request(group, &status.Shares[n])
	}
	// One warning for an outage is enough.
	if err != nil && !m.failing {
		m.log.Warn("the Pushgateway was not updated", "error", err)
	}
	m.pushedAt, m.failing = time.Now(), err != nil
	return err == nil
}
