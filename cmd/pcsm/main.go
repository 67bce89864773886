// Command pcsm keeps one MongoDB cluster an exact copy of another, in short
// invocations that a scheduler starts. See docs/reference.md.
package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"
)

func main() {
	tuneMemory()
	// A second signal is ignored too: timeout(1) sends two, and the drain is bounded.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(ctx, os.Args, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

// program is one run of the executable: where it writes, and how it ended.
type program struct {
	stdout io.Writer
	stderr *console
	log    *slog.Logger

	json, logJSON    bool
	unknownVariables []string
	// name is that of the replication, if it has one.
	name string
	// answered says that standard output has its one JSON object.
	answered bool
	// err is the command's own error. Those that the cli package returns are about usage.
	err error
}

// run executes a command line and returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	p := &program{stdout: stdout, stderr: newConsole(stderr)}
	app := p.app()
	arranged, err := arrange(app, args)
	if err == nil {
		p.unknownVariables, err = prepareEnvironment(app, arranged)
	}
	if err == nil {
		err = app.RunContext(ctx, arranged)
	}
	if err != nil {
		p.json = asksForJSON(args)
		p.err = usageErrorf("%v", err)
	}
	if p.err != nil {
		p.printError(p.err)
	}
	return exitCode(p.err)
}

func (p *program) app() *cli.App {
	app := &cli.App{
		Name:      "pcsm",
		HelpName:  "pcsm",
		Usage:     "keep one MongoDB cluster an exact copy of another",
		UsageText: "pcsm COMMAND [options]\npcsm --source URI --target URI [options]   (resident mode, with the HTTP API)",
		Description: `Everything pcsm knows is in the target, so any host can run any command.

Examples:
  export PCSM_SOURCE_URI=mongodb://old:27017 PCSM_TARGET_URI=mongodb://new:27017
  pcsm check                   # is anything in the way?
  pcsm once --until-caught-up  # copy the data, and with --copy-users the users
  pcsm once                    # from a scheduler: a few seconds of work
  pcsm verify                  # compare the bytes
  pcsm cutover                 # block the source, and open the target

Exit codes: 0 done, 1 failed and worth retrying, 2 wrong usage, 3 needs a person, 4 goal not reached.
Run "pcsm COMMAND --help" for a command's options. Those below are the resident mode's.`,
		Commands: []*cli.Command{
			p.onceCommand(), p.statusCommand(), p.historyCommand(), p.checkCommand(),
			p.startCommand(), p.pendingCommand(), p.pauseCommand(), p.resumeCommand(), p.amendCommand(),
			p.cutoverCommand(), p.finalizeCommand(), p.unblockCommand(),
			p.verifyCommand(), p.repairCommand(), p.stepDownCommand(), p.resetCommand(),
			p.versionCommand(), p.completionCommand(), p.manCommand(),
		},
		Flags:  residentFlags(),
		Action: p.action(p.resident),
		// Commas belong to the values: shard keys and zones hold them.
		SliceFlagSeparator: "\n",
		OnUsageError:       explainFlagError,
		ExitErrHandler:     func(*cli.Context, error) {},
		Suggest:            true,
		Writer:             p.stdout,
		ErrWriter:          p.stderr,
	}
	for _, command := range allCommands(app.Commands) {
		command.Action = p.action(command.Action)
		command.OnUsageError = explainFlagError
		command.HideHelpCommand = len(command.Subcommands) > 0 || command.ArgsUsage != ""
		hideUnused(command)
	}
	return app
}

// action prepares output and logging for a command, and keeps its error.
func (p *program) action(command cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		p.json, p.name = c.Bool("json"), c.String("name")
		if err := rejectArguments(c); err != nil {
			return err
		}
		if err := p.startLogging(c.String("log-level"), c.Bool("log-json")); err != nil {
			return err
		}
		for _, name := range p.unknownVariables {
			p.log.Warn("pcsm has no variable " + name + ", and ignores it")
		}
		p.err = command(c)
		return nil
	}
}
