package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pcsm/replicate/catalog"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// checkLayout refuses zones and shard keys that the target could not be given.
func (c *clusters) checkLayout(ctx context.Context, selected selection.Selection, listing []catalog.Listed, force bool) error {
	for _, option := range c.layout.Keys {
		at := slices.IndexFunc(listing, func(l catalog.Listed) bool { return catalog.Visible(l.Namespace) == option.Namespace })
		var objection string
		var err error
		switch {
		case !c.target.Info().Sharded:
			objection = "the target is not a sharded cluster"
		case at >= 0:
			objection, err = listing[at].ObjectionToKey(ctx, c.source, option.Key)
		case !force || !selected.Has(option.Namespace.DB, option.Namespace.Name):
			objection = "the source has no such collection in the selection"
		}
		if err != nil {
			return err
		}
		if objection != "" {
			return refuse(fmt.Sprintf("cannot shard %s: %s", option.Namespace, objection), "correct --shard-key")
		}
	}
	return c.checkZones(ctx, selected, c.layout)
}

// checkZones refuses before any data moves, because zones often carry rules on where data may reside.
func (c *clusters) checkZones(ctx context.Context, selected selection.Selection, layout sharding.LayoutOptions) error {
	ranges, err := sharding.ZoneRanges(ctx, c.source)
	if err != nil || len(ranges)+len(layout.Zones) == 0 {
		return err
	}
	sourceShards, targetShards, err := sharding.BothShards(ctx, c.source, c.target)
	if err != nil {
		return err
	}
	var zones []string
	for _, option := range layout.Zones {
		if !slices.ContainsFunc(sourceShards, func(shard sharding.Shard) bool { return slices.Contains(shard.Zones, option.Zone) }) {
			return refuse(fmt.Sprintf("the source has no zone %q", option.Zone), "correct --zone")
		}
		zones = append(zones, option.Zone)
	}
	for _, r := range ranges {
		if db, name, _ := strings.Cut(r.Namespace, "."); selected.Has(db, name) {
			zones = append(zones, r.Zone)
		}
	}
	if len(zones) > 0 && c.target.Info().Sharded {
		if may, err := c.target.MayZone(ctx); err != nil || !may {
			return cmp.Or(err, refuse("the source has the zone "+strconv.Quote(zones[0])+", and the target's user may not change zones",
				"grant it clusterManager, or on Atlas a custom role with the actions for zones; or exclude their collections"))
		}
	}
	for _, zone := range zones {
		if _, err := layout.Place(zone, sourceShards, targetShards); err != nil {
			return refuse(err.Error(), "say where it goes with --zone NAME=SHARD,..., or exclude its collections")
		}
	}
	return nil
}
