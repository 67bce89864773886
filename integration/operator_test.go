package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// operator gives commands in a random order and in either direction, while applications write.
type operator struct {
	*pair
	random *rand.Rand
	sides  [2]side
	// to is the side that the latest replication went to.
	to int
	// open says that applications may write to a side: it is no target, or has been finalized since.
	open [2]bool
	// acknowledged has each write that may not be lost.
	acknowledged map[string]write
	writes       int
	diary        []string
}

// write is where a value was written. A stray went to a target that was not open.
type write struct {
	side  int
	stray bool
	// copied says that its side has been a target since, so that it may be only on the other.
	copied bool
}

// operatorCommands has each as often as it should be drawn.
var operatorCommands = slices.Concat(
	slices.Repeat([]string{"once --until-caught-up", "start --drop-existing", "finalize"}, 4),
	slices.Repeat([]string{"reset", "resume", "repair", "start", "start --keep-existing", "cutover"}, 2),
	[]string{
		"unblock", "start --drop-existing --force", "start --drop-existing --include-namespaces=db.a", "once --run-for=100ms --max-rate=10", "pause",
		"verify", "repair --drop-existing", "reset recovery", "finalize --without-source", "finalize --without-source --force",
	},
)

// write inserts a new value, or adds one to a document that both sides may have.
func (o *operator) write(to int) {
	if o.sides[to].isBlocked() {
		return
	}
	o.writes++
	value, namespace := fmt.Sprint("value ", o.writes), []string{"db.a", "db.b", "other.c"}[o.random.IntN(3)]
	id := value
	if o.open[to] && o.random.IntN(2) == 0 {
		id = "shared"
	}
	database, collection, _ := strings.Cut(namespace, ".")
	o.sides[to].do(database, fmt.Sprintf(`{"update": %q, "updates": [{"q": {"_id": %q}, "u": {"$push": {"values": %q}}, "upsert": true}]}`, collection, id, value))
	o.acknowledged[value] = write{side: to, stray: !o.open[to]}
	o.diary = append(o.diary, fmt.Sprintf("%s into %s of side %d, open %t", value, namespace, to, o.open[to]))
}

func (o *operator) command(line string, to int) {
	direction := o.pair
	if to == 0 {
		direction = o.swapped()
	}
	requireNoWrite := o.watchForWrites()
	before := direction.status().State
	result := o.wait(direction.start(strings.Fields(line)...))
	o.diary = append(o.diary, fmt.Sprintf("%s, to side %d: exit %d", line, to, result.ExitCode))
	// Only a run that is too short may fail.
	require.True(o.t, result.ExitCode != invoke.ExitUsage && (result.ExitCode != invoke.ExitFailed || strings.Contains(line, "--run-for")), "%s", result)
	if strings.Contains(result.Stderr, "swapped") || strings.HasPrefix(line, "start") && result.ExitCode != invoke.ExitDone {
		requireNoWrite()
	}
	switch after := direction.status().State; {
	case after == "finalized":
		o.open[to] = true
	case after != "idle" && (before == "idle" || before == "finalized"):
		o.noteStart(to, line)
	}
}

func (o *operator) noteStart(to int, line string) {
	forced := strings.Contains(line, "--force")
	for value, w := range o.acknowledged {
		// Force gives up what only the target has. So does --drop-existing, for what never belonged there.
		if (forced || w.stray && strings.Contains(line, "--drop-existing")) && !o.values(1 - to)[value] {
			delete(o.acknowledged, value)
		} else if w.side == to {
			w.copied = true
			o.acknowledged[value] = w
		}
	}
	o.to, o.open[to] = to, false
}

// values returns all that a side has, in its collections or among the saved documents.
func (o *operator) values(n int) map[string]bool {
	docs := slices.Concat(slices.Collect(maps.Values(o.sides[n].saved()))...)
	for _, namespace := range []string{"db.a", "db.b", "other.c"} {
		docs = append(docs, o.sides[n].find(namespace, bson.M{})...)
	}
	found := map[string]bool{}
	for _, doc := range docs {
		var parsed struct{ Values []string }
		require.NoError(o.t, bson.Unmarshal(doc, &parsed))
		for _, value := range parsed.Values {
			found[value] = true
		}
	}
	return found
}

func (o *operator) requireNothingLost() {
	has := [2]map[string]bool{o.values(0), o.values(1)}
	for value, w := range o.acknowledged {
		require.True(o.t, has[w.side][value] || w.copied && has[1-w.side][value], "%s is gone after:\n%s", value, strings.Join(o.diary, "\n"))
	}
}

func testOperator(t *testing.T, steps int) {
	p := newReversiblePair(t)
	o := &operator{
		pair: p, random: rand.New(rand.NewPCG(seed(t), 0)), sides: [2]side{p.source, p.target},
		to: 1, open: [2]bool{true, false}, acknowledged: map[string]write{},
	}
	for range 6 {
		o.write(0)
	}
	o.command("once --until-caught-up", 1)
	for range steps {
		// Applications mostly write where they should. Some go on writing to the old cluster, and a few stray.
		for side := range o.sides {
			odds := 12
			if o.open[side] && (side == o.to || !o.open[o.to]) {
				odds = 2
			}
			if o.random.IntN(odds) == 0 {
				o.write(side)
			}
		}
		to := o.to
		if o.random.IntN(3) == 0 {
			to = 1 - to
		}
		o.command(operatorCommands[o.random.IntN(len(operatorCommands))], to)
		o.requireNothingLost()
	}
	o.command("resume", o.to)
	o.command("once --until-caught-up", o.to)
	o.requireNothingLost()
}

func TestCommandsInARandomOrderLoseNoWrite(t *testing.T) { testOperator(t, 80) }
