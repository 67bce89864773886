package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
)

// The rules in this file find beforehand what would stop a run: in the servers, and in the selected collections. They write nothing.

func (c *clusters) checkAbilities(ctx context.Context) error {
	var group errgroup.Group
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		group.Go(func() error {
			lacking, err := side.LackingCommands(ctx)
			if len(lacking) > 0 {
				return refuse(fmt.Sprintf("the %s lacks the command %s, which pcsm cannot do without", side.Side, strings.Join(lacking, " and ")),
					"on Atlas, that takes a dedicated cluster, M10 or larger")
			}
			return err
		})
	}
	group.Go(func() error { return c.checkDiffs(ctx) })
	group.Go(func() error {
		arbiters, err := c.target.Arbiters(ctx)
		if len(arbiters) > 0 {
			return refuse("a shard of the target has an arbiter ("+some(arbiters)+")", cluster.ArbiterAdvice)
		}
		return err
	})
	return group.Wait()
}

func (c *clusters) checkDiffs(ctx context.Context) error {
	applies, err := c.target.AppliesDiffs(ctx)
	if c.diffsProven.Store(applies); err == nil && !applies {
		return refuse(fmt.Sprintf("the target (MongoDB %s) does not apply the source's updates as pcsm expects of $_internalApplyOplogUpdate", c.target.Info().Version), "upgrade pcsm")
	}
	return err
}

// checkSelects refuses an include pattern that matches nothing, unless that is allowed. It describes the others that match nothing.
func (c *clusters) checkSelects(ctx context.Context, selected selection.Selection, listing []catalog.Listed, allowEmpty bool) (idle []string, err error) {
	const wayOut = "correct the selection, or add --force to `pcsm start` or `pcsm amend` to replicate what is created later"
	// An exclusion may cancel a pattern without making it a typo.
	all := listing
	if len(selected.Exclude) > 0 {
		if all, err = catalog.List(ctx, c.source, selection.Selection{}); err != nil {
			return nil, err
		}
	}
	for kind, patterns := range map[string][]string{"include": selected.Include, "exclude": selected.Exclude} {
		for _, pattern := range patterns {
			if slices.ContainsFunc(all, func(l catalog.Listed) bool { return selection.Matches(pattern, l.DB, l.Name) }) {
				continue
			}
			if idle = append(idle, fmt.Sprintf("the %s pattern %q matches nothing on the source", kind, pattern)); kind == "include" && !allowEmpty {
				return nil, refuse(idle[len(idle)-1], wayOut)
			}
		}
	}
	if len(listing) == 0 && !allowEmpty {
		return nil, refuse("the selection matches nothing on the source", wayOut)
	}
	slices.Sort(idle)
	return idle, nil
}

// checkCollections refuses those of which the target cannot hold an exact copy.
func (c *clusters) checkCollections(ctx context.Context, selected selection.Selection, listing []catalog.Listed) error {
	known := &catalog.Catalog{Source: c.source, Target: c.target, Selection: selected}
	var objections []string
	for _, listed := range listing {
		objection := known.Objection(listed.Collection(known.Selection, bson.Timestamp{}))
		if objection == "" && listed.Options.Has("timeseries") && c.target.Info().IsStrict() && !c.source.Info().IsStrict() {
			var err error
			if objection, err = c.objectionToBuckets(ctx, listed); err != nil {
				return err
			}
		}
		if objection != "" {
			objections, selected = append(objections, fmt.Sprintf("%s (%s)", listed.Visible(), objection)), selected.Excluding(listed.DB, listed.Visible().Name)
		}
	}
	if len(objections) > 0 {
		return refuse("cannot copy "+some(objections), "to go on without, give --exclude-namespaces "+quoted(selected.Exclude))
	}
	return nil
}

// objectionToBuckets looks at the oldest, which are the ones that MongoDB 5.0 may have written.
func (c *clusters) objectionToBuckets(ctx context.Context, listed catalog.Listed) (string, error) {
	const mostRead = 10_000
	timeField, _ := listed.Options.Get("timeseries", "timeField").StringValueOK()
	first := bson.M{"$getField": bson.M{"field": bson.M{"$literal": timeField}, "input": "$control.min"}}
	found, err := c.source.All(ctx, listed.DB, cluster.Command("aggregate", listed.Name).With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
		{"$limit": mostRead}, {"$project": bson.M{"first": first}},
		// An _id cannot hold a time outside these years.
		{"$match": bson.M{"first": bson.M{"$gte": time.Unix(0, 0), "$lt": time.Unix(1<<31, 0)}, "$expr": bson.M{"$ne": bson.A{"$first", bson.M{"$toDate": "$_id"}}}}},
		{"$limit": 1},
	}}))
	if err != nil || len(found) == 0 {
		return "", err
	}
	const lenient = "timeseriesDisableStrictBucketValidator"
	reply, _ := c.target.Run(ctx, "admin", cluster.Command("getParameter", 1).With(bson.M{lenient: 1}))
	if off, _ := reply.Lookup(lenient).BooleanOK(); off {
		return "", nil
	}
	return "it has buckets whose _id and first time disagree, as old servers wrote them, and the target takes those only while its parameter " + lenient + " is true", nil
}

// translations describes how the copies of some of the source's collections would differ from them.
func (c *clusters) translations(ctx context.Context, listing []catalog.Listed) ([]string, error) {
	known := &catalog.Catalog{Source: c.source, Target: c.target}
	collections := make([]*catalog.Collection, len(listing))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(measuredAtOnce)
	for n, listed := range listing {
		collections[n] = listed.Collection(known.Selection, bson.Timestamp{})
		group.Go(func() error {
			defer restartTimeout(ctx)
			return known.Describe(ctx, collections[n])
		})
	}
	err := group.Wait()
	return translationsOf(collections), err
}

func translationsOf(collections []*catalog.Collection) (notes []string) {
	for _, collection := range collections {
		for _, note := range collection.Translations {
			notes = append(notes, collection.String()+": "+note)
		}
	}
	return notes
}
