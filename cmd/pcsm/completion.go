package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func (p *program) completionCommand() *cli.Command {
	shell := func(name string, script func(*cli.App) (string, error)) *cli.Command {
		return &cli.Command{Name: name, Usage: "print the script for " + name, Action: func(c *cli.Context) error {
			text, err := script(c.App)
			if err == nil {
				_, err = io.WriteString(p.stdout, text)
			}
			return err
		}}
	}
	return &cli.Command{
		Name:  "completion",
		Usage: "print a shell completion script",
		Description: `Examples:
  source <(pcsm completion bash)
  source <(pcsm completion zsh)
  pcsm completion fish | source`,
		Subcommands: []*cli.Command{
			shell("bash", func(app *cli.App) (string, error) { return bashCompletion(app), nil }),
			shell("zsh", func(app *cli.App) (string, error) { return zshPreamble + bashCompletion(app), nil }),
			shell("fish", (*cli.App).ToFishCompletion),
		},
		Action: func(*cli.Context) error { return usageErrorf("name a shell: pcsm completion bash, zsh or fish") },
	}
}

const zshPreamble = `(( $+functions[compdef] )) || { autoload -U compinit && compinit; }
autoload -U bashcompinit && bashcompinit
`

const bashScript = `_pcsm() {
  local word words=%q
  for word in "${COMP_WORDS[@]:0:$COMP_CWORD}"; do
    case $word in
%s    esac
  done
  case ${COMP_WORDS[COMP_CWORD-1]} in
    --*-file) words= ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _pcsm pcsm
`

// bashCompletion lists the words in the script. The cli package's own completion calls
// the program, and after "--" that runs the command instead of completing it.
func bashCompletion(app *cli.App) string {
	var cases strings.Builder
	for _, command := range allCommands(app.Commands) {
		fmt.Fprintf(&cases, "      %s) words=%q ;;\n", command.Name, completionWords(command.Subcommands, command.Flags))
	}
	return fmt.Sprintf(bashScript, completionWords(app.Commands, app.Flags), cases.String())
}

func completionWords(commands []*cli.Command, flags []cli.Flag) string {
	var words []string
	for _, command := range commands {
		words = append(words, command.Name)
	}
	for _, flag := range flags {
		words = append(words, "--"+flag.Names()[0])
	}
	return strings.Join(words, " ")
}
