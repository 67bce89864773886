package main

import (
	"reflect"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// variable names a flag's environment variable.
func variable(flag string) string {
	if flag == "source" || flag == "target" {
		flag += "-uri"
	}
	return "PCSM_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// textFlag always states its default, or help would show the environment's value, password and all.
func textFlag(category, name, byDefault, usage string) cli.Flag {
	return &cli.StringFlag{Category: category, Name: name, Usage: usage, DefaultText: byDefault, EnvVars: []string{variable(name)}}
}

func listFlag(category, name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Category: category, Name: name, Usage: usage, EnvVars: []string{variable(name)}}
}

func durationFlag(category, name, byDefault, usage string) cli.Flag {
	return &cli.DurationFlag{Category: category, Name: name, Usage: usage, DefaultText: byDefault, EnvVars: []string{variable(name)}}
}

func numberFlag(category, name, byDefault, usage string) cli.Flag {
	return &cli.IntFlag{Category: category, Name: name, Usage: usage, DefaultText: byDefault, Base: 10, EnvVars: []string{variable(name)}}
}

func switchFlag(category, name, usage string) cli.Flag {
	return &cli.BoolFlag{Category: category, Name: name, Usage: usage, DisableDefaultText: true, EnvVars: []string{variable(name)}}
}

// decisionFlag has no variable: overriding a safeguard is decided anew each time.
func decisionFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Category: ownOptions, Name: name, Usage: usage, DisableDefaultText: true}
}

// ownOptions is the heading of the flags that are particular to a command. Help sorts it first.
const ownOptions = "Behaviour"

const lease, metrics, stored = "Lease", "Metrics", "Settings that are stored at the start"

// clusterFlags are the flags of a command that talks to a cluster. All of these commands
// take the same connection, lease and metrics flags, so that one wrapper can serve them all.
func clusterFlags(own ...cli.Flag) []cli.Flag {
	const clusters, output = "Clusters", "Output"
	return append([]cli.Flag{
		textFlag(clusters, "source", "none", "connection string `URI` of the cluster to copy"),
		textFlag(clusters, "source-file", "none", "`FILE` that holds it"),
		textFlag(clusters, "target", "none", "connection string `URI` of the copy"),
		textFlag(clusters, "target-file", "none", "`FILE` that holds it"),
		textFlag(clusters, "name", "none", "`NAME` of the replication, where a target has several"),
		textFlag(clusters, "env-file", "none", "`FILE` of PCSM_ variables, as the service has; the environment and the command line win"),
		durationFlag(lease, "lease-ttl", "10s", "`DURATION` after which a silent ACTIVE is replaced"),
		durationFlag(lease, "lease-margin", "a tenth of the TTL, at least 300ms", "stop work this `DURATION` before the lease ends"),
		textFlag(lease, "instance-id", "unique to the process", "this instance's `NAME`"),
		textFlag(metrics, "pushgateway", "none", "`URL` of a Pushgateway, with user:password@ for basic auth"),
		textFlag(metrics, "pushgateway-file", "none", "`FILE` that holds it"),
		textFlag(metrics, "pushgateway-ca-file", "the system's", "PEM `FILE` of the authorities to trust for it"),
		textFlag(metrics, "group-name", "the target's replica-set name or cluster id", "this replication's `NAME` in metrics"),
		switchFlag(output, "json", "print one JSON object on standard output"),
		textFlag(output, "log-level", "info", "`LEVEL`: trace, debug, info, warn or error"),
		switchFlag(output, "log-json", "write the log, on standard error, as JSON"),
		// Percona's documented start-up line has it. This log never has colours.
		&cli.BoolFlag{Category: output, Name: "no-color", Hidden: true},
	}, own...)
}

// selectionFlags say what is replicated and how it is laid out.
func selectionFlags() []cli.Flag {
	const selection = stored
	return []cli.Flag{
		listFlag(selection, "include-namespaces", "copy only this `LIST` of db.coll or db, separated by commas; * stands for any text"),
		listFlag(selection, "exclude-namespaces", "leave out this `LIST`, even if it is included"),
		listFlag(selection, "rename", "give a database or a collection another name on the target: `'prod.*=stage.*'` or a.x=b.y"),
		listFlag(selection, "where", "copy only the documents that match a query, in Extended JSON: `'db.coll={\"tenant\":42}'`"),
		textFlag(selection, "partition", "none", "divide the collections into N shares, of which once works on share I, from 0: `I/N`"),
		listFlag(selection, "zone", "place a zone on the target's shards: `NAME=SHARD,...`"),
		listFlag(selection, "shard-key", "shard a collection on the target: `db.coll={\"field\":1}`"),
		durationFlag(selection, "delay", "none", "keep the target this `DURATION` behind the source"),
		durationFlag(selection, "verify-every", "7d", "compare everything in the spare time of runs, spread over this `DURATION`; 0 for never"),
		switchFlag(selection, "copy-users", "copy users and roles too, with their credentials"),
		switchFlag(selection, "protect-target", "block everyone else's writes on the whole target until it is finalized"),
	}
}

// workFlags are the flags of a command that can become ACTIVE.
func workFlags(own ...cli.Flag) []cli.Flag {
	rate := numberFlag(ownOptions, "max-rate", "no limit", "handle at most `N` documents a second")
	return slices.Concat(clusterFlags(rate), selectionFlags(), own)
}

func runForFlag(byDefault string) cli.Flag {
	return durationFlag(ownOptions, "run-for", byDefault, "exit after `DURATION`, waiting as STANDBY while another holds the lease")
}

func dropExistingFlag() cli.Flag {
	return switchFlag(ownOptions, "drop-existing", "let a start replace selected target collections that hold documents, unless they were finalized")
}

func apiFlags(defaultPort string) []cli.Flag {
	const api = "HTTP API"
	return []cli.Flag{
		numberFlag(api, "port", defaultPort, "`PORT` to listen on; 0 takes a free one"),
		textFlag(api, "listen-host", "localhost", "`ADDRESS` to listen on; beyond loopback, POSTs and pprof need a token"),
		textFlag(api, "api-token", "none", "bearer `TOKEN` that POSTs and pprof must carry"),
		textFlag(api, "api-token-file", "none", "`FILE` that holds it"),
	}
}

// hideUnused takes out of a command's help the flags that it accepts only for a wrapper's sake.
func hideUnused(command *cli.Command) {
	among := func(names ...string) bool { return slices.Contains(names, command.Name) }
	works := among("once", "cutover", "finalize", "verify", "repair")
	for _, flag := range command.Flags {
		category, name := flag.(cli.CategorizableFlag).GetCategory(), flag.Names()[0]
		if category == lease && !works || category == metrics && !works && !among("reset") ||
			category == stored && !among("once", "start", "check", "amend") || strings.HasPrefix(name, "source") && among("history") ||
			slices.Contains([]string{"rename", "where", "partition"}, name) && among("amend") {
			reflect.ValueOf(flag).Elem().FieldByName("Hidden").SetBool(true)
		}
	}
}
