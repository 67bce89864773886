package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"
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

// arrange puts a command line in the one order that the cli package takes: the command, its flags with tidy values, and other words.
func arrange(app *cli.App, args []string) ([]string, error) {
	flags, candidates := allFlags(app), app.Commands
	names, options, words := []string{args[0]}, []string(nil), []string(nil)
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		arg := rest[0]
		if arg == "--version" && len(names) == 1 {
			arg = "version"
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		flag, command := flags[name], slices.IndexFunc(candidates, func(c *cli.Command) bool { return c.HasName(arg) })
		switch {
		case command >= 0:
			names, candidates = append(names, arg), candidates[command].Subcommands
			continue
		case !strings.HasPrefix(arg, "-"):
			words, candidates = append(words, arg), nil
			continue
		case flag != nil && flag.TakesValue() && !hasValue && len(rest) > 1:
			rest, value = rest[1:], rest[1]
		case flag == nil || !hasValue:
			options = append(options, arg)
			continue
		}
		value, err := tidy(flag, "--"+name, value)
		if err != nil {
			return nil, err
		}
		options = append(options, "--"+name+"="+value)
	}
	return slices.Concat(names, options, words), nil
}

// asksForJSON looks for --json in a command line that could not be parsed.
func asksForJSON(args []string) bool {
	fromEnvironment, _ := strconv.ParseBool(os.Getenv(variable("json")))
	return fromEnvironment || slices.Contains(args, "--json")
}

const namespaceArguments = "[NAMESPACE...]"

// rejectArguments refuses a word that is neither command nor flag.
func rejectArguments(c *cli.Context) error {
	word := c.Args().First()
	if strings.Contains(strings.Join(c.Args().Slice(), " "), "://") {
		return fmt.Errorf("a connection string must follow --source or --target; see %s --help", c.Command.HelpName)
	}
	if !c.Args().Present() || c.Command.ArgsUsage == namespaceArguments {
		return nil
	}
	if commands := c.Command.Subcommands; len(allCommands(commands)) > 0 {
		return fmt.Errorf("%q is not a command of %s. %s", word, c.Command.HelpName, cmp.Or(suggestCommand(commands, word), "See "+c.Command.HelpName+" --help"))
	}
	return fmt.Errorf("unexpected argument %q; put quotes around a value that holds spaces, and see %s --help", word, c.Command.HelpName)
}

// explainFlagError replaces the page of help that the cli package would print.
func explainFlagError(c *cli.Context, err error, _ bool) error {
	command := c.Command.HelpName
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	switch {
	case !unknown:
		return fmt.Errorf("%w; see %s --help", err, command)
	case allFlags(c.App)[name] != nil:
		return fmt.Errorf("--%s does not apply to %s; see %s --help", name, command, command)
	case name == "v":
		return fmt.Errorf("%s has no flag -v; there are `pcsm --version` and --log-level debug", command)
	}
	var harmless []string
	for _, flag := range c.Command.Flags {
		if known := flag.Names()[0]; !slices.Contains(destructive, known) {
			harmless = append(harmless, known)
		}
	}
	if meant := nearMiss(name, harmless); meant != "" {
		return fmt.Errorf("%s has no flag --%s. Did you mean --%s?", command, name, meant)
	}
	return fmt.Errorf("%s has no flag --%s; see %[1]s --help", command, name)
}

// destructive flags are never suggested.
var destructive = []string{"force", "drop-existing", "keep-existing", "reset-state", "without-source"}

// nearMiss returns the known word that is a slip or two away from what was typed; or "".
func nearMiss(typed string, known []string) (meant string) {
	fewest := min(2, len(typed)/3) + 1
	for _, word := range known {
		if slips := smetrics.WagnerFischer(strings.ToLower(typed), strings.ToLower(word), 1, 1, 1); slips < fewest {
			meant, fewest = word, slips
		}
	}
	return meant
}

func suggestCommand(commands []*cli.Command, typed string) string {
	var names []string
	for _, command := range commands {
		names = append(names, command.Name)
	}
	if meant := nearMiss(typed, names); meant != "" {
		return fmt.Sprintf("Did you mean %q?", meant)
	}
	return ""
}

func init() { cli.SuggestCommand = suggestCommand } // For `pcsm help WORD`.
