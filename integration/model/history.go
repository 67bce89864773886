package model

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// Action is what a step does.
type Action string

// These run a step's commands on the source.
const (
	Run    Action = "run"
	Commit Action = "commit"
	Abort  Action = "abort"
)

// These end the invocation that is running. The first three then start the command of their name.
const (
	Once    Action = "once"
	Verify  Action = "verify"
	Repair  Action = "repair"
	Idle    Action = "idle"
	Compare Action = "compare"
)

// Command is one command for a database.
type Command struct{ Database, Text string }

// Step is one thing that happens.
type Step struct {
	Action   Action
	Commands []Command
	// Kill says that the running invocation gets no time to drain.
	Kill bool
	// MaxRate is that of the invocation that the step starts. Zero is no limit.
	MaxRate int
}

// History is a selection, and all that happens to its replication.
type History struct {
	Include, Exclude []string
	Reshaping
	Steps []Step
}

// Selects is the model of the selection.
func (h History) Selects(namespace string) bool {
	database, _, _ := strings.Cut(namespace, ".")
	lists := func(patterns []string) bool {
		return slices.Contains(patterns, namespace) || slices.Contains(patterns, database+".*")
	}
	return !lists(h.Exclude) && (len(h.Include) == 0 || lists(h.Include))
}

// SelectionFlags are the flags that ask pcsm for the selection.
func (h History) SelectionFlags() (flags []string) {
	for flag, patterns := range map[string][]string{"--include-namespaces=": h.Include, "--exclude-namespaces=": h.Exclude} {
		if len(patterns) > 0 {
			flags = append(flags, flag+strings.Join(patterns, ","))
		}
	}
	return append(flags, h.flags()...)
}

// Options shape the histories.
type Options struct {
	Steps int
	// Sharded adds the commands that only a sharded source has.
	Sharded bool
	// Reshaped also draws renames, queries, a name and shares.
	Reshaped bool

	// filtered leaves out the capped collections, which no query may cover.
	filtered bool
}

// Histories generates histories whose first tenth precedes the replication.
func Histories(o Options) *rapid.Generator[History] {
	return rapid.Custom(func(t *rapid.T) History {
		h := History{
			Include: pick(t, nil, nil, []string{"one.*", "two.c", "two.e", "two.series"}),
			Exclude: pick(t, nil, []string{"one.d"}, []string{"two.*"}),
		}
		if o.Reshaped {
			h.Reshaping = reshaping(t)
		}
		o.filtered = len(h.Where) > 0
		for n := range o.Steps {
			if n > o.Steps/10 && pick(t, true, false, false, false) && pick(t, true, false, false, false, false, false) {
				action := pick(t, Once, Once, Once, Verify, Verify, Repair, Idle, Compare, Compare)
				h.Steps = append(h.Steps, Step{Action: action, Kill: pick(t, false, true), MaxRate: pick(t, 0, 0, 20, 200)})
			} else {
				h.Steps = append(h.Steps, o.sourceStep(t))
			}
		}
		return h
	})
}

func database(t *rapid.T) string   { return pick(t, "one", "one", "two") }
func collection(t *rapid.T) string { return pick(t, "c", "c", "d", "e") }

func (o Options) sourceStep(t *rapid.T) Step {
	write := func() Command { return Command{database(t), Write(t, collection(t))} }
	switch pick(t, "write", "write", "write", "write", "write", "write", "write", "write", "transaction", "series", "schema") {
	case "transaction":
		return Step{Action: pick(t, Commit, Commit, Commit, Abort), Commands: []Command{write(), write(), write()}}
	case "series":
		return Step{Action: Run, Commands: seriesChange(t, database(t))}
	case "schema":
		return Step{Action: Run, Commands: o.schemaChange(t, database(t), collection(t))}
	}
	return Step{Action: Run, Commands: []Command{write()}}
}

func seriesChange(t *rapid.T, db string) []Command {
	insert := fmt.Sprintf(`{"insert": "series", "documents": [{"at": {"$date": "2030-01-01T0%d:00:0%dZ"}, "m": %s, "v": %s}]}`,
		pick(t, 0, 0, 5), pick(t, 0, 1, 2, 3), pick(t, "1", "2"), number(t))
	return []Command{
		{db, `{"create": "series", "timeseries": {"timeField": "at", "metaField": "m"}}`},
		{db, pick(t, insert, insert, insert, insert, insert, insert, `{"drop": "series"}`,
			`{"delete": "series", "deletes": [{"q": {"m": 1}, "limit": 0}]}`,
			`{"update": "series", "updates": [{"q": {"m": 2}, "u": {"$set": {"m": 1}}, "multi": true}]}`)},
	}
}

func (o Options) schemaChange(t *rapid.T, db, name string) []Command {
	on := func(command, more string) Command { return Command{db, fmt.Sprintf(`{%q: %q%s}`, command, name, more)} }
	index := pick(t, "i", "j")
	changes := [][]Command{
		{on("drop", ""), on("create", pick(t, ``, `, "collation": {"locale": "en", "strength": 2}`, `, "capped": true, "size": 4096`,
			`, "capped": true, "size": 65536, "max": 4`, `, "clusteredIndex": {"key": {"_id": 1}, "unique": true}`))},
		{on("createIndexes", fmt.Sprintf(`, "indexes": [{"name": %q, %s}]`, index, pick(t, `"key": {"a": 1}`, `"key": {"a": 1, "b": -1}`,
			`"key": {"a": 1}, "unique": true, "sparse": true`, `"key": {"z": "hashed"}`, `"key": {"b.$**": 1}`,
			`"key": {"b": 1}, "expireAfterSeconds": 2000000000`, `"key": {"z": 1}, "partialFilterExpression": {"a": {"$gt": 0}}`)))},
		{on("dropIndexes", fmt.Sprintf(`, "index": %q`, pick(t, index, "*")))},
		{on("collMod", pick(t, fmt.Sprintf(`, "index": {"name": %q, "hidden": %t}`, index, pick(t, true, false)),
			`, "validator": {"z": {"$ne": 1}}`, `, "validator": {}`, `, "validationLevel": "moderate"`, `, "cappedSize": 2048`))},
		{{"admin", fmt.Sprintf(`{"renameCollection": "%s.%s", "to": "%s.%s", "dropTarget": true}`, db, name, pick(t, db, database(t)), collection(t))}},
		{on("aggregate", fmt.Sprintf(`, "cursor": {}, "pipeline": [{%q: %q}]`, pick(t, "$out", "$merge"), collection(t)))},
		{pick(t,
			Command{db, `{"create": "view", "viewOn": "c"}`}, Command{db, `{"drop": "view"}`},
			Command{db, fmt.Sprintf(`{"collMod": "view", "viewOn": %q, "pipeline": [{"$limit": 1}]}`, name)},
			Command{db, `{"dropDatabase": 1}`}, on("drop", ""))},
		// It is made afresh: from a clustered collection, convertToCapped makes what no server can create.
		{on("drop", ""), {db, fmt.Sprintf(`{"aggregate": "c", "cursor": {}, "pipeline": [{"$out": %q}]}`, name)}, on("convertToCapped", `, "size": 4096`)},
	}
	if o.filtered {
		changes = slices.DeleteFunc(changes, func(commands []Command) bool {
			text := commands[len(commands)-1].Text
			return strings.Contains(text, `"capped"`) || strings.Contains(text, "convertToCapped")
		})
	}
	if o.Sharded {
		changes = append(changes, []Command{{"admin", fmt.Sprintf(`{"shardCollection": "%s.%s", "key": {"_id": "hashed"}}`, db, name)}})
	}
	return pick(t, changes...)
}
