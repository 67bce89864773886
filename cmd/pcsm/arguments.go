package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
)

// allCommands lists pcsm's own commands with their subcommands. The cli package's help can contain itself.
func allCommands(commands []*cli.Command) (all []*cli.Command) {
	for _, command := range commands {
		if command.Name != "help" {
			all = append(append(all, command), allCommands(command.Subcommands)...)
		}
	}
	return all
}

// allFlags lists the flags of every command, by name.
func allFlags(app *cli.App) map[string]cli.DocGenerationFlag {
	flags := slices.Clone(app.Flags)
	for _, command := range allCommands(app.Commands) {
		flags = append(flags, command.Flags...)
	}
	byName := map[string]cli.DocGenerationFlag{}
	for _, flag := range flags {
		if described, ok := flag.(cli.DocGenerationFlag); ok && byName[flag.Names()[0]] == nil {
			byName[flag.Names()[0]] = described
		}
	}
	return byName
}

// commandFirst moves the command's name ahead of the flags, so that they can stand on either side of it.
func commandFirst(app *cli.App, args []string) []string {
	flags, candidates := allFlags(app), app.Commands
	names, rest := []string{args[0]}, []string(nil)
	isValue := false
	for _, arg := range args[1:] {
		switch {
		case isValue:
			isValue = false
		case strings.HasPrefix(arg, "-"):
			flag := flags[strings.TrimLeft(arg, "-")]
			isValue = flag != nil && flag.TakesValue()
		default:
			if i := slices.IndexFunc(candidates, func(c *cli.Command) bool { return c.HasName(arg) }); i >= 0 {
				names, candidates = append(names, arg), candidates[i].Subcommands
				continue
			}
			candidates = nil
		}
		rest = append(rest, arg)
	}
	return append(names, rest...)
}

// dropBlankVariables makes an empty variable count as unset, as templates of manifests intend.
func dropBlankVariables(app *cli.App) {
	for _, flag := range allFlags(app) {
		for _, name := range flag.GetEnvVars() {
			if strings.TrimSpace(os.Getenv(name)) == "" {
				_ = os.Unsetenv(name) // It fails only for an invalid name.
			}
		}
	}
}

// asksForJSON looks for --json in a command line that could not be parsed.
func asksForJSON(args []string) bool {
	fromEnvironment, _ := strconv.ParseBool(os.Getenv(variable("json")))
	return fromEnvironment || slices.Contains(args, "--json")
}

// rejectArguments refuses a word that is neither command nor flag. The flags after it were not read.
func rejectArguments(c *cli.Context) error {
	if !c.Args().Present() {
		return nil
	}
	word := c.Args().First()
	if strings.Contains(word, "://") {
		return fmt.Errorf("a connection string must follow --source or --target; see %s --help", c.Command.HelpName)
	}
	if commands := c.Command.Subcommands; len(allCommands(commands)) > 0 {
		return fmt.Errorf("%q is not a command of %s. %s", word, c.Command.HelpName, cli.SuggestCommand(commands, word))
	}
	return fmt.Errorf("unexpected argument %q; put quotes around a value that holds spaces, and see %s --help", word, c.Command.HelpName)
}

// explainFlagError replaces the page of help that the cli package would print.
func explainFlagError(c *cli.Context, err error, _ bool) error {
	command := c.Command.HelpName
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	switch {
	case !unknown:
		return fmt.Errorf("%w; durations look like 90s or 5m, and %s --help has the rest", err, command)
	case allFlags(c.App)[name] != nil:
		return fmt.Errorf("--%s does not apply to %s; see %s --help", name, command, command)
	default:
		return fmt.Errorf("%s has no flag --%s. Did you mean %s?", command, name, cli.SuggestFlag(c.Command.Flags, name, false))
	}
}
