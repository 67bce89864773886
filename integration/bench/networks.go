package main

import (
	"fmt"
	"slices"
	"time"

	"pcsm/integration/proxy"
)

// The rates are scaled down, so that two cores can show what a large site does.
// A limit for each connection also stands for a target of many cores.
var (
	narrow = proxy.Shape{RoundTrip: 20 * time.Millisecond, Rate: 2_500_000}
	wide   = proxy.Shape{RoundTrip: 10 * time.Millisecond, RatePerConnection: 250_000}
)

var linkMemoryGoal = goal{peakMB: 256}

// siteBenchmarks are a clone and a backlog of inserts on each site that has a goal.
func siteBenchmarks(n scaler, realistic dataset) (all []benchmark) {
	for _, site := range []struct {
		benchmark
		shards, cloned, inserted int
		cloneGoal, insertGoal    float64
	}{
		{benchmark{name: "narrow-target", targetLink: narrow}, 0, 500_000, 250_000, 0, 2},
		{benchmark{name: "narrow-source", sourceLink: narrow}, 0, 300_000, 150_000, 2, 2},
		{benchmark{name: "wide-target", targetLink: wide}, 0, 400_000, 200_000, 2, 2},
		{benchmark{name: "wide-source", sourceLink: wide}, 0, 120_000, 40_000, 4, 4},
		{benchmark{name: "members", title: "three members a side", members: 3}, 0, 300_000, 150_000, 1.3, 3},
		{benchmark{name: "shards", title: "two shards a side"}, 2, 300_000, 60_000, 1.4, 3},
		{benchmark{name: "loopback", title: "one member a side"}, 0, 1_000_000, 300_000, 1.5, 3.2},
	} {
		site.data, site.data.shards = realistic, site.shards
		clone, backlog := site.named("clone", "Clone"), site.named("inserts", "Backlog of inserts")
		clone.data.documents, clone.peerGoal = n(site.cloned), site.cloneGoal
		if site.cloneGoal == 0 {
			clone.goal.ofLink = 0.9
		}
		backlog.backlog, backlog.peerGoal = inserts(n(site.inserted)), site.insertGoal
		all = append(all, clone, backlog)
	}
	return all
}

// linkBenchmarks run every kind of work on those links and on others, so that nothing is tuned to the goals.
func linkBenchmarks(n scaler, realistic dataset) (all []benchmark) {
	ocean := proxy.Shape{RoundTrip: 150 * time.Millisecond, RatePerConnection: 1_000_000, Rate: 12_000_000}
	region := proxy.Shape{RoundTrip: 70 * time.Millisecond, Rate: 6_000_000}
	for _, site := range []benchmark{
		{name: "narrow-target", targetLink: narrow},
		{name: "narrow-source", sourceLink: narrow},
		{name: "wide-target", targetLink: wide},
		{name: "wide-source", sourceLink: wide},
		{name: "campus", targetLink: proxy.Shape{RoundTrip: 2 * time.Millisecond, Rate: 5_000_000}},
		{name: "region", sourceLink: region, targetLink: region},
		{name: "ocean-target", targetLink: ocean},
		{name: "ocean-source", sourceLink: ocean},
	} {
		site.data = realistic
		mix, sweeps := site.named("mixed", "Mixed writes"), site.named("sweeps", "Clone, verify and repair")
		mix.data.documents = n(40_000)
		mix.backlog = mixed(n(120_000), mix.data.documents)
		sweeps.data.documents, sweeps.method = n(200_000), (*stage).sweeps
		all = append(append(all, mix, sweeps), site.inShortRuns(n(1_000_000), n(1_500_000))...)
	}
	members, shards := benchmark{name: "members", title: "three members a side", members: 3, data: realistic}, benchmark{name: "shards", title: "two shards a side", data: realistic}
	shards.data.shards = 2
	all = slices.Concat(all, members.inShortRuns(n(600_000), n(800_000)), shards.inShortRuns(n(500_000), n(800_000)))
	// A small collection is copied at once. A large one waits until all small ones are done, here the benchmark's own.
	far := proxy.Shape{RoundTrip: 400 * time.Millisecond}
	for _, site := range []benchmark{{name: "far-target", targetLink: far}, {name: "far-source", sourceLink: far}} {
		for _, size := range []struct {
			name      string
			documents int
		}{{"small", 100}, {"large", 1000}} {
			start := site.named("start-"+size.name, "Round trips before the first document of a "+size.name+" collection")
			start.data, start.data.documents, start.method, start.goal = realistic, size.documents, (*stage).firstDocument, goal{}
			all = append(all, start)
		}
	}
	for _, site := range []benchmark{members, {name: "wide-target", targetLink: wide}} {
		guest := site.named("guest", "An application's writes during a clone")
		guest.data, guest.method = realistic, (*stage).guest
		guest.data.documents = n(400_000)
		all = append(all, guest)
	}
	return all
}

// inShortRuns compares runs of the default length with one long run, on a backlog and on a clone.
func (b benchmark) inShortRuns(inserted, cloned int) []benchmark {
	both := []benchmark{b.named("short", "Ten-second runs, on inserts"), b.named("short-clone", "Ten-second runs, on the clone")}
	both[0].backlog, both[1].data.documents = inserts(inserted), cloned
	for n := range both {
		both[n].method, both[n].goal.speed = (*stage).defaultRuns, 0.8
	}
	return both
}

// named returns the site with the name and title of one kind of work on it.
func (b benchmark) named(work, title string) benchmark {
	b.name, b.title = b.name+"-"+work, title+", "+b.title
	for _, side := range []struct {
		name string
		proxy.Shape
	}{{"source", b.sourceLink}, {"target", b.targetLink}} {
		if side.Shape != (proxy.Shape{}) {
			b.title, b.goal = fmt.Sprintf("%s[%s to the %s]", b.title, describe(side.Shape), side.name), linkMemoryGoal
		}
	}
	return b
}

func describe(link proxy.Shape) string {
	text := link.RoundTrip.String()
	if link.Rate > 0 {
		text += fmt.Sprintf(", %g MB/s in all", float64(link.Rate)/1e6)
	}
	if link.RatePerConnection > 0 {
		text += fmt.Sprintf(", %g MB/s for each connection", float64(link.RatePerConnection)/1e6)
	}
	return text
}
