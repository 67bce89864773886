package catalog

import (
	"strings"

	"pcsm/replicate/change"
	"pcsm/replicate/selection"
)

// SourceName is what the source calls a collection. That of a time series is the name of its buckets.
type SourceName struct {
	change.Namespace `bson:",inline"`
}

// TargetName is what the target calls it.
type TargetName struct{ change.Namespace }

// Visible is the name by which users know it.
func (n SourceName) Visible() change.Namespace { return Visible(n.Namespace) }

// Visible is the name by which users know it.
func (n TargetName) Visible() change.Namespace { return Visible(n.Namespace) }

// OnTarget is the one place where a source's name becomes a target's.
func (n SourceName) OnTarget() TargetName { return TargetName(n) }

// Visible gives the name of a time series for that of its buckets.
func Visible(ns change.Namespace) change.Namespace {
	ns.Name = strings.TrimPrefix(ns.Name, selection.BucketsPrefix)
	return ns
}

// TargetName is the name of its copy.
func (c *Collection) TargetName() TargetName { return c.SourceName.OnTarget() }

// Copy is its copy, as the target should list it.
func (c *Collection) Copy() Listed {
	return Listed{Namespace: c.TargetName().Namespace, UUID: c.Target, Options: c.Options}
}

// String is the name by which users know it on the source, for messages.
func (c *Collection) String() string { return c.SourceName.Visible().String() }

// Original is the source's collection, by the UUID that it can be read under.
func (c *Collection) Original() Listed {
	return Listed{Namespace: c.SourceName.Namespace, UUID: c.Readable, Options: c.Options}
}
