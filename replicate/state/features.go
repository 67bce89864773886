package state

import (
	"maps"
	"slices"
)

// features has all that this release offers, and whether the replication would be harmed by a release without it.
func (r *Replication) features() map[string]bool {
	going := r.State != Idle && r.State != Finalized
	return map[string]bool{
		"cutover":       going && r.Cutover() != nil,
		"write-block":   going && r.TargetBlock != nil,
		"amend":         going && (len(r.Plan.Former) > 0 || r.Plan.Selection.HasWildcards()),
		"delay":         going && r.Plan.HoldsBack(),
		"copy-users":    going && r.Plan.CopyUsers,
		"keep-existing": going && r.Plan.Adopts(),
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
