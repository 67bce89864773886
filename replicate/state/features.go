package state

import (
	"maps"
	"slices"
)

// features has all that this release offers, and whether the replication would be harmed by a release without it.
func (r *Replication) features() map[string]bool {
	going, selected := r.UnderWay(), r.Plan.Selection
	return map[string]bool{
		"cutover":       going && r.Cutover() != nil,
		"write-block":   going && r.TargetMayBeBlocked(),
		"amend":         going && (len(r.Plan.Former) > 0 || r.Plan.Selection.HasWildcards()),
		"delay":         going && r.Plan.HoldsBack(),
		"copy-users":    going && r.Plan.CopyUsers,
		"keep-existing": going && r.Plan.Adopts(),
		"names":         going && r.HasNeighbours,
		"rename":        r.State != Idle && len(selected.Renames) > 0,
		"where":         r.State != Idle && len(selected.Where) > 0,
		"partition":     r.State != Idle && selected.Share.Count > 0,
	}
}

func (r *Replication) requiredFeatures() []string {
	features := r.features()
	maps.DeleteFunc(features, func(_ string, required bool) bool { return !required })
	return slices.Sorted(maps.Keys(features))
}

func (r *Replication) unknownFeatures() []string {
	return slices.DeleteFunc(slices.Clone(r.Features), func(name string) bool {
		_, known := r.features()[name]
		return known
	})
}
