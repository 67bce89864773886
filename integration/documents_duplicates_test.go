package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

const (
	twiceAtTheTop = `"a": 1, "n": 1, "a": 2`
	twiceInside   = `"o": {"a": 1, "n": 1, "a": 2, "pad": "$pad"}, "n": 1`
	unsetA        = `{"$unset": {"a": 1}}`
	// secret is in each document, and must be in no error.
	secret = "confidential"
)

// ambiguousUpdates change a field whose name the document has twice, in a way that the oplog does not pin down.
var ambiguousUpdates = map[string]updateCase{
	"unset":                     {twiceAtTheTop, []string{unsetA}},
	"unset inside":              {twiceInside, []string{`{"$unset": {"o.a": 1}}`}},
	"unset in an array":         {`"l": [0, {"a": 1, "a": 2}]`, []string{`{"$unset": {"l.1.a": 1}}`}},
	"unset deep down":           {`"n": ` + nestedDeeply(3, `{"a": 1, "a": 2}`), []string{`{"$unset": {"n.n.n.n.a": 1}}`}},
	"two of three unset":        {twiceAtTheTop + `, "a": 3`, []string{unsetA, unsetA}},
	"unset then set":            {twiceAtTheTop, []string{unsetA, `{"$set": {"a": 3}}`}},
	"made and unset":            {`"n": 1`, []string{`{"$set": {"o": {"a": 1, "a": 2}}}`, `{"$unset": {"o.a": 1}}`}},
	"unset in a pipeline":       {twiceAtTheTop, []string{`[{"$unset": "a"}]`}},
	"renamed":                   {twiceAtTheTop, []string{`{"$rename": {"a": "b"}}`}},
	"renamed onto, equal value": {twiceAtTheTop, []string{`{"$rename": {"n": "a"}}`}},
	"set beside a new field":    {twiceAtTheTop, []string{`{"$set": {"a": 3, "z": 1}}`}},
	"set and set back":          {twiceAtTheTop, []string{`{"$set": {"a": 3, "z": 1}}`, `{"$set": {"a": 1}}`}},
}

// plainUpdates leave no doubt, although the document has a name twice.
var plainUpdates = map[string]updateCase{
	"set":                    {twiceAtTheTop, []string{`{"$set": {"a": 3}}`, `{"$inc": {"a": 1}}`}},
	"set inside":             {`"a": {"x": 1}, "a": {"x": 2}`, []string{`{"$set": {"a.x": 3}}`}},
	"other fields":           {twiceAtTheTop, []string{`{"$rename": {"n": "m"}}`, `[{"$set": {"z": 1}}]`, `[{"$unset": "m"}]`}},
	"other fields inside":    {twiceInside, []string{`{"$unset": {"o.n": 1}}`, `{"$set": {"o.z": 1}}`}},
	"the name, a level up":   {twiceInside + `, "a": 1`, []string{unsetA}},
	"the field around them":  {twiceInside, []string{`{"$unset": {"o": 1}}`, `{"$set": {"o": {"b": 1, "b": 2}}}`}},
	"replaced":               {twiceAtTheTop, []string{`{"a": 5, "a": 6, "b": {"c": 1, "c": 2}}`}},
	"replaced beside a name": {`"$x": 1, ` + twiceInside, []string{`[{"$replaceWith": {"$literal": {"_id": "replaced beside a name", "$x": {"c": 1, "c": 2}}}}]`}},
}

func (c updateCase) insertAs(id string) string {
	return fmt.Sprintf(`{"insert": "c", "documents": [{"_id": %q, %s, "pad": "$pad"}]}`, id, c.fields)
}

func (c updateCase) updatesOf(id string) (commands []string) {
	for _, update := range c.updates {
		commands = append(commands, updateID(`"`+id+`"`, update))
	}
	return commands
}

// requireStopUntilRepair requires a stop that names a namespace and outlasts a resume, and then a copy that goes on after a repair.
func (p *pair) requireStopUntilRepair(namespace, cause string) {
	p.t.Helper()
	result := p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	assert.NotContains(p.t, result.Output(), secret)
	status := p.status()
	assert.Equal(p.t, "failed", status.State)
	for _, word := range []string{namespace, cause, "pcsm repair"} {
		assert.Contains(p.t, status.Error, word)
	}
	p.run("resume", "--from-failure")
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	p.run("repair")
	p.source.play("db", insertIDs(`"later"`))
	p.settle()
}

func TestAnAmbiguousUpdateOfADuplicateFieldStopsTheRunUntilARepair(t *testing.T) {
	for name, c := range ambiguousUpdates {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.play("db", c.insertAs(secret))
			p.catchUp()

			p.source.play("db", c.updatesOf(secret)...)

			p.requireStopUntilRepair("db.c", "twice")
			p.requireCopy()
		})
	}
}

func TestAnUnsetOfADuplicateFieldStopsTheRunOnEveryWritePath(t *testing.T) {
	unset := ambiguousUpdates["unset"]
	for name, history := range map[string]func(p *pair) *pair{
		"inserted in the batch": func(p *pair) *pair {
			p.source.play("db", fillC)
			p.catchUp()
			p.source.play("db", unset.insertAs(secret))
			return p
		},
		"capped": func(p *pair) *pair {
			p.source.play("db", `{"create": "c", "capped": true, "size": 100000}`, unset.insertAs(secret))
			p.catchUp()
			return p
		},
		"distant target": func(p *pair) *pair {
			p.source.play("db", unset.insertAs(secret))
			p.catchUp()
			p.source.play("db", insertIDs("1"))
			return p.withTargetAt(anotherCity)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := history(newPair(t))

			p.source.play("db", `{"update": "c", "updates": [{"q": {}, "u": `+unsetA+`, "multi": true}]}`)

			p.requireStopUntilRepair("db.c", "twice")
			p.requireCopy()
		})
	}
}

func TestOtherUpdatesOfADocumentWithDuplicateFieldsArrive(t *testing.T) {
	p := newPair(t)
	for id, c := range plainUpdates {
		p.source.play("db", c.insertAs(id))
	}
	p.catchUp()

	for id, c := range plainUpdates {
		p.source.play("db", c.updatesOf(id)...)
	}
	p.catchUp()

	p.requireVerifiedCopy()
}

func TestMoreUnmergeableUpdatesThanAPipelineHoldsArrive(t *testing.T) {
	const updates = 400
	p := newPair(t)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "n": 0, "pad": "$pad"}]}`,
		updateID("1", fmt.Sprintf(`[{"$set": {"l": {"$range": [0, %d]}}}]`, 2*updates)))
	p.catchUp()

	for range updates {
		p.source.play("db", updateID("1", `[{"$set": {"n": {"$add": ["$n", 1]}, "l": {"$slice": ["$l", {"$add": [{"$size": "$l"}, -1]}]}}}]`))
	}
	p.catchUp()

	p.requireCopy()
}

func TestTheCheckForDuplicateFieldsFitsTheLargestDocument(t *testing.T) {
	p := newRoomyPair(t)
	_, err := p.source.collection("db.c").InsertOne(t.Context(), documentOfSize(t, "id", "a", largestDocument))
	require.NoError(t, err)
	p.catchUp()

	p.source.play("db", updateID(`"id"`, `{"$rename": {"n": "m"}}`))
	p.catchUp()

	p.requireCopy()
}
