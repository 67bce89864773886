package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// checkLayout refuses zones and shard keys that the target could not be given.
func (c *clusters) checkLayout(ctx context.Context, selected selection.Selection, listing []catalog.Listed, force bool) error {
	for _, wish := range c.wishes.Keys {
		at := slices.IndexFunc(listing, func(l catalog.Listed) bool { return catalog.Visible(l.Namespace) == wish.Namespace })
		var objection string
		var err error
		switch {
		case !c.target.Info().Sharded:
			objection = "the target is not a sharded cluster"
		case at >= 0:
			objection, err = listing[at].ObjectionToKey(ctx, c.source, wish.Key)
		case !force || !selected.Has(wish.Namespace.DB, wish.Namespace.Name):
			objection = "the source has no such collection in the selection"
		}
		if err != nil {
			return err
		}
		if objection != "" {
			return refusal{fmt.Sprintf("cannot shard %s: %s", wish.Namespace, objection), "correct --shard-key"}
		}
	}
	return c.checkZones(ctx, selected)
}

// checkZones refuses before any data moves, because zones often carry rules on where data may reside.
func (c *clusters) checkZones(ctx context.Context, selected selection.Selection) error {
	ranges, err := sharding.ZoneRanges(ctx, c.source)
	if err != nil || len(ranges)+len(c.wishes.Zones) == 0 {
		return err
	}
	sourceShards, targetShards, err := sharding.BothShards(ctx, c.source, c.target)
	if err != nil {
		return err
	}
	var zones []string
	for _, wish := range c.wishes.Zones {
		if !slices.ContainsFunc(sourceShards, func(shard sharding.Shard) bool { return slices.Contains(shard.Zones, wish.Zone) }) {
			return refusal{fmt.Sprintf("the source has no zone %q", wish.Zone), "correct --zone"}
		}
		zones = append(zones, wish.Zone)
	}
	for _, r := range ranges {
		if db, name, _ := strings.Cut(r.Namespace, "."); selected.Has(db, name) {
			zones = append(zones, r.Zone)
		}
	}
	for _, zone := range zones {
		if _, err := c.wishes.Place(zone, sourceShards, targetShards); err != nil {
			return refusal{err.Error(), "say where it goes with --zone NAME=SHARD,..., or exclude its collections"}
		}
	}
	return nil
}

// adviseOnSharding adds what stops no replication, but would be as bad on the target. So its own failures are only warnings.
func (c *clusters) adviseOnSharding(ctx context.Context, f *findings, listing []catalog.Listed) {
	const topic = "sharding"
	proposed := map[change.Namespace][]byte{}
	for _, listed := range listing {
		proposed[listed.Namespace] = nil
		if key := c.wishes.KeyOf(catalog.Visible(listed.Namespace)); key != nil {
			proposed[listed.Namespace] = catalog.StoredKey(key, listed.Options)
		}
	}
	all, failure := sharding.Advise(ctx, c.source, proposed)
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		if !side.Info().Sharded {
			continue
		}
		if advice, err := sharding.AdviseOnBalancer(ctx, side); err == nil {
			all = append(all, advice)
		} else {
			failure = err
		}
	}
	for _, advice := range all {
		if advice.Fix == "" {
			f.rule(topic, advice.Message, nil)
		} else {
			f.warn(topic, advice.Message, advice.Fix)
		}
	}
	if failure != nil {
		f.warn(topic, "the advice is incomplete: "+failure.Error(), "remove the cause, or check fewer collections at a time with --include-namespaces")
	}
}
