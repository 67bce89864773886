package catalog

import (
	"slices"

	"pcsm/replicate/change"
)

// Through mongos, schema events repeat for each shard, a chunk's first move to a shard shows as
// a create, and a collection keeps its name but not its UUID through movePrimary and resharding.
//
// So the catalog of a sharded source goes by name, and has one entry for each. An entry without a copy
// stands for whatever has the name once the stream has passed its description. It gives way to any
// event that takes the name, since what it was listed for then has an event of its own to come.

// HoldsName says that only the stream can tell whether what a sharded source lists is new to the catalog.
func (c *Catalog) HoldsName(listed Listed) bool {
	return !c.Source.Info().KeepsUUIDs() && c.Named(listed.Namespace) != nil
}

// HasHad says that the collection has, or may have had, a UUID on the source.
func (c *Collection) HasHad(uuid change.UUID) bool {
	return uuid == c.Source || slices.Contains(c.Former, uuid)
}

// Rebind notes a new UUID. The source is read by it only once a description has confirmed it.
func (c *Collection) Rebind(uuid change.UUID) {
	if uuid != c.Source && uuid != NoUUID {
		c.Former, c.Source = c.UUIDsBut(uuid), uuid
	}
	c.Description = Outdated
}

// UUIDsBut returns all that it has had, except one.
func (c *Collection) UUIDsBut(uuid change.UUID) []change.UUID {
	return slices.DeleteFunc(append(slices.Clone(c.Former), c.Source), func(own change.UUID) bool { return own == uuid })
}
