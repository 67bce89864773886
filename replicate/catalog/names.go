package catalog

import (
	"cmp"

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

// Visible gives the name of a time series for that of its buckets.
func Visible(ns change.Namespace) change.Namespace { return selection.Visible(ns) }

// Name gives the collection its name on the source, and what follows from that. It is the one place where a source's name becomes a target's.
func (c *Collection) Name(ns change.Namespace, selected selection.Selection) {
	c.SourceName, c.Renamed, c.Where = SourceName{ns}, change.Namespace{}, selected.QueryOf(ns)
	if onTarget := selected.Renames.Apply(ns); onTarget != ns {
		c.Renamed = onTarget
	}
}

// TargetName is the name of its copy.
func (c *Collection) TargetName() TargetName {
	return TargetName{cmp.Or(c.Renamed, c.SourceName.Namespace)}
}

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
