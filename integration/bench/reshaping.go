package main

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"pcsm/integration/proxy"
)

// reshapingBenchmarks compare a replication that renames, or has shares, with a plain one.
func reshapingBenchmarks(n scaler, realistic dataset) []benchmark {
	third := dataset{documents: n(100_000)}
	realistic.collections, realistic.documents = 8, n(600_000)
	return []benchmark{
		{name: "renamed-mixed", title: "Mixed writes, renamed", data: third, backlog: mixed(n(300_000), third.documents), method: (*stage).renamed, goal: goal{speed: 0.9}},
		{name: "renamed-clone", title: "Clone, renamed", data: dataset{documents: n(1_000_000)}, method: (*stage).renamed, goal: goal{speed: 0.9}},
		{name: "shares", title: "Clone of eight collections, each process behind a link of " + describe(ownLink), data: realistic, method: (*stage).shares, goal: goal{speed: 3.2}},
	}
}

// renamedDatabase is the target's, on a track that renames.
const renamedDatabase = database + "_renamed"

func (s *stage) renamed(ctx context.Context) ([]*row, error) {
	renaming := contender{"pcsm, --rename", func(_ context.Context, t *track) (runner, error) {
		t.target.renamed = true
		return pcsmRunner{t, []string{"--rename", database + "=" + renamedDatabase}}, nil
	}}
	return s.contest(ctx, renaming, pcsmContender("pcsm"))
}

// nameOf is the site's name for a namespace of the source.
func (s *site) nameOf(namespace string) string {
	if rest, found := strings.CutPrefix(namespace, database+"."); found && s.renamed {
		return renamedDatabase + "." + rest
	}
	return namespace
}

// ownLink lies between each process and the target. It is slow enough that two cores can fill four.
var ownLink = proxy.Shape{RoundTrip: narrow.RoundTrip, Rate: 600_000}

func (s *stage) shares(ctx context.Context) ([]*row, error) {
	divided := func(name string, count int) contender {
		return contender{name, func(_ context.Context, t *track) (runner, error) {
			return sharesRunner{pcsmRunner{track: t}, count}, nil
		}}
	}
	return s.contest(ctx, divided("four shares", 4), divided("one process", 1))
}

// sharesRunner runs a process for each share.
type sharesRunner struct {
	pcsmRunner
	count int
}

func (r sharesRunner) clone(ctx context.Context, _ *meter) error {
	running, ctx := errgroup.WithContext(ctx)
	for index := range r.count {
		running.Go(func() error {
			link, err := proxy.StartLink(r.target.Members[0].Address(), ownLink)
			if err != nil {
				return err
			}
			defer link.Close()
			pcsm := r.pcsm()
			pcsm.Target = link.URI()
			_, err = pcsm.Succeed(ctx, "once", "--until-caught-up", fmt.Sprintf("--partition=%d/%d", index, r.count))
			return err
		})
	}
	return running.Wait()
}
