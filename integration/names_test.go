package integration

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

func (p *pair) withName(name string) *pair { return p.withEnv("PCSM_NAME=" + name) }

// fromAnotherSource returns a pair with the same target.
func (p *pair) fromAnotherSource() *pair {
	other := *p
	other.source = startCluster(p.t, cluster.Options{Name: "other", Version: programs.SourceVersion()})
	other.pcsm.Source = other.source.URI("appName=" + appName)
	return &other
}

func among(prefixes ...string) func(string) bool {
	return func(namespace string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(namespace, prefix) })
	}
}

func TestTwoClustersGoIntoOneAndNoCommandTouchesTheOther(t *testing.T) {
	p := newReversiblePair(t)
	metrics := p.pushMetrics()
	east, west := p.withName(" East "), p.fromAnotherSource().withName("west")
	east.source.play("shop", `{"insert": "c", "documents": [{"_id": "east", "u": 1}]}`, indexC(uniqueAndExpiring))
	west.source.play("shop", `{"insert": "c", "documents": [{"_id": "west"}]}`, `{"insert": "d", "documents": [{"_id": "west"}]}`)
	east.catchUp()

	west.refuses([]string{"shop.c", "the replication east", "--rename"}, "start", "--drop-existing", "--force")
	p.refuses([]string{"the replication east", "--name"}, "once")
	p.withName("eats").refuses([]string{"the replication east", "check --name"}, "once")
	west.refuses([]string{"whole target"}, "once", "--rename=shop.c=crm.c", "--protect-target")
	west.catchUp("--rename=shop.c=crm.c")

	eastHolder := east.launch("east", endlessTTL)
	east.await("it holds its own lease", func() bool { return east.status().Lease.Holder == "east" })
	west.source.insert("later.c", `{"_id": "west"}`)
	west.catchUp()
	east.source.insert("shop.new", `{"_id": "east"}`)
	east.run("repair", "--drop-existing")
	west.run("repair", "--drop-existing")
	east.requireVerified(compare.Options{TargetHas: among("shop.c", "shop.new")})
	west.requireVerified(compare.Options{TargetHas: among("crm.", "shop.d", "later."), Renamed: renaming("shop.c", "crm.c")})
	all := p.status()
	require.Len(t, all.Replications, 2)
	assert.Equal(t, []string{"idle", "east", "running", "west"}, []string{all.State, all.Replications[0].Name, all.Replications[0].State, all.Replications[1].Name})
	assert.Regexp(t, `--name east .*held by east\n--name west +from other: running`, p.run("status").Stdout)
	assert.Subset(t, slices.Collect(maps.Keys(metrics.by("ha_term", "group"))), []string{all.TargetName + "/east", all.TargetName + "/west"})

	// A name that arises later stays with whoever has it, even while that is empty. Once dropped, it is free.
	east.source.do("shop", `{"create": "both"}`)
	east.catchUp()
	west.source.insert("shop.both", `{"_id": "west"}`)
	assert.Contains(t, west.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "belongs to another replication")
	east.source.do("shop", `{"drop": "both"}`)
	east.catchUp()
	east.dismiss(eastHolder)
	west.run("resume", "--from-failure")
	west.catchUp()
	assert.Equal(t, []string{"west"}, p.target.ids("shop.both"))

	east.run("cutover")
	west.run("verify")
	back := east.turned()
	back.withName("").refuses([]string{"another name"}, "start")
	back.goBackWith(compare.Options{Selected: among("shop.c", "shop.new")})
	west.run("reset")
	assert.Equal(t, "finalized", east.status().State)
	west.source.insert("shop.new", `{}`)
	west.refuses([]string{"finalized", "shop.new"}, "start", "--drop-existing", "--include-namespaces=shop.new")
}

// goBackWith starts the way back, and requires a copy as the options describe it, with no document cloned.
func (p *pair) goBackWith(o compare.Options) {
	p.t.Helper()
	p.run("start")
	p.settle()
	assert.Zero(p.t, p.status().InitialSync.ClonedDocuments)
	p.requireVerified(o)
}

func givesANameToOneOfTwoThatBeginAtOnce(p *pair) {
	for _, name := range []string{"a", "b", "c"} {
		p.source.insertNumbered("db."+name, 0, 50, 0)
	}
	one, two := p.withName("one"), p.withName("two")
	one.run("start", "--include-namespaces=db")
	two.run("start", "--include-namespaces=db")

	runs := []*invoke.Invocation{one.start("once", "--until-caught-up"), two.start("once", "--until-caught-up")}
	results := []invoke.Result{p.wait(runs[0]), p.wait(runs[1])}

	if results[0].ExitCode != invoke.ExitDone {
		one, two, results[0], results[1] = two, one, results[1], results[0]
	}
	require.Equal(p.t, []int{invoke.ExitDone, invoke.ExitNeedsPerson}, []int{results[0].ExitCode, results[1].ExitCode}, "%s", results)
	assert.Contains(p.t, results[1].Stderr, "belongs to another replication")
	assert.Contains(p.t, results[1].Stderr, "takes --name")
	two.run("reset")
	one.requireVerified(compare.Options{})
}

func TestOfTwoThatBeginAtOnceOneGetsTheNames(t *testing.T) {
	givesANameToOneOfTwoThatBeginAtOnce(newPair(t))
}

func TestAReplicationWithoutANameRespectsOneThatBeginsBesideIt(t *testing.T) {
	p := newPair(t)
	named := p.withName("named")
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	named.refuses([]string{"without a name"}, "start", "--drop-existing")
	holder := p.launchActive("holder", endlessTTL)

	named.catchUp("--rename=db=second", "--include-namespaces=db")
	p.source.do("db", `{"create": "empty"}`)
	named.catchUp()
	p.run("verify")
	p.source.insert("second.empty", `{"_id": 1}`)

	assert.Contains(t, p.wait(holder.Invocation).Stderr, "the replication named")
	named.run("verify")
}

func TestTheCollectionsOfAReplicationThatHasEndedStayItsOwn(t *testing.T) {
	p := newPair(t)
	named := p.fromAnotherSource().withName("named")
	p.source.insert("db.c", `{"_id": 1}`)
	named.source.insert("db.d", `{"_id": 1}`)
	p.catchUp()
	named.catchUp()

	p.run("reset")

	named.run("verify")
	named.run("repair", "--drop-existing")
	assert.Equal(t, []string{"1"}, p.target.ids("db.c"))
}

func TestANeighbourOfALaterReleaseStopsNobodyAndKeepsItsNames(t *testing.T) {
	p := newPair(t)
	named := p.withName("named")
	p.source.insert("later.c", `{"_id": 1}`)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "u": 1}]}`, indexC(uniqueAndExpiring))
	p.catchUp("--include-namespaces=later")
	named.catchUp("--include-namespaces=db")

	p.target.setInState(`{"features": ["from-a-later-release"]}`)

	named.run("verify")
	named.refuses([]string{"later.c", "without a name"}, "amend", "--include-namespaces=db,later", "--keep-existing")
	named.run("reset")
	assert.Equal(t, p.source.indexSpecs("db.c"), p.target.indexSpecs("db.c"))
}

func TestUnblockLeavesTheBlockOfAnotherName(t *testing.T) {
	p := newPair(t)
	named := p.withName("named")
	p.source.insert("db.c", `{"_id": 1}`)
	named.catchUp("--protect-target")

	p.refuses([]string{"the replication named"}, "unblock")
	named.run("unblock")
	assert.False(t, p.target.isBlocked())
}
