package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/reconcile"
)

// TestMain keeps the user's own settings from aiming a test at a real cluster.
func TestMain(m *testing.M) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "PCSM_") {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func runLine(t *testing.T, line string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = run(t.Context(), strings.Fields("pcsm "+line), &out, &errOut)
	return code, out.String(), errOut.String()
}

func TestWrongUsageExitsTwoAndNamesTheCause(t *testing.T) {
	const uri = "mongodb://user:hunter2@127.0.0.1:1"
	const both = " --source " + uri + " --target " + uri
	for line, cause := range map[string]string{
		"":                                  "give a command",
		"stauts":                            `Did you mean "status"?`,
		"reset leese":                       `Did you mean "lease"?`,
		"help finalise":                     `Did you mean "finalize"?`,
		"once --sorce " + uri:               "Did you mean --source?",
		"once --drop-existing":              "--drop-existing does not apply to pcsm once",
		"once " + uri:                       "must follow --source or --target",
		"once --include-namespaces a, b":    `unexpected argument "b"`,
		"once --include-namespaces=" + both: "names nothing",
		"once --max-rate fast":              "--max-rate takes a whole number",
		"once --log-json=maybe":             "--log-json takes true or false",
		"once -v":                           "--log-level debug",
		"once --delay 1500ms" + both:        "whole seconds",
		"pause --before 14:30" + both:       "with its zone",
		"pause --before 2027-01-08T14:30:00" + both: "with its zone",
		"verify " + uri:                       "must follow --source or --target",
		"once --run-for 90":                   "90s",
		"once --run-for " + uri:               "run-for",
		"once --run-for 0s" + both:            "--run-for must be longer than zero",
		"once --max-rate -1" + both:           "--max-rate",
		"once --port 70000" + both:            "--port",
		"once --pushgateway ftp://x" + both:   "http://",
		"once --log-level loud":               "trace, debug",
		"once --target " + uri:                "PCSM_SOURCE_URI",
		"--source " + uri:                     "PCSM_TARGET_URI",
		"status --target-file " + uri:         "--target-file",
		"status --target-file f" + both:       "not both",
		"history --limit 0 --target " + uri:   "--limit",
		"completion":                          "name a shell",
		"reset --include-namespaces a" + both: "does not apply",
	} {
		code, _, stderr := runLine(t, line)
		assert.Equal(t, 2, code, line)
		assert.Contains(t, stderr, cause, line)
		assert.NotContains(t, stderr, "hunter2", line)
	}
}

func TestErrorsAreOneJSONObject(t *testing.T) {
	for _, line := range []string{"--json", "--json once", "once --json --nonsense", "stauts --json"} {
		_, stdout, _ := runLine(t, line)
		answer := verdict{OK: true}
		require.NoError(t, json.Unmarshal([]byte(stdout), &answer), line)
		assert.False(t, answer.OK, line)
		assert.NotEmpty(t, answer.Error, line)
	}
}

func TestExitCodes(t *testing.T) {
	for err, code := range map[error]int{
		errors.New("no primary"): 1, reconcile.ErrUsage: 2, reconcile.ErrNeedsPerson: 3, reconcile.ErrGoalNotReached: 4,
	} {
		assert.Equal(t, code, exitCode(fmt.Errorf("step: %w", err)))
	}
}

func TestHelpHasExamplesAndNoSecrets(t *testing.T) {
	for _, name := range []string{"source", "target", "pushgateway", "api-token"} {
		t.Setenv(variable(name), "mongodb://user:hunter2@127.0.0.1:1")
	}
	for _, command := range []string{"", "once", "status", "history", "check", "start", "pause", "resume", "finalize", "verify", "repair", "stepdown", "reset", "amend", "cutover", "pending"} {
		code, help, _ := runLine(t, command+" --help")
		assert.Zero(t, code)
		assert.Contains(t, help, "Example", command)
		assert.NotContains(t, help, "hunter2", command)
	}
	_, page, _ := runLine(t, "man")
	assert.Contains(t, page, "until-caught-up")
	assert.NotContains(t, page, "hunter2")
}

func TestFlagsStandOnEitherSideOfTheCommand(t *testing.T) {
	for line, want := range map[string]string{
		"--target x once --json":                    "once --target=x --json",
		"--instance-id once status":                 "status --instance-id=once",
		"--json --target=x reset lease":             "reset lease --json --target=x",
		"reset --force members --target x":          "reset members --force --target=x",
		"--group-name status --source once":         "--group-name=status --source=once",
		"verify a.b --run-for 1D c --max-rate=1.5K": "verify --run-for=24h0m0s --max-rate=1500 a.b c",
		"--version --json=Yes":                      "version --json=true",
	} {
		got, err := arrange((&program{}).app(), strings.Fields("pcsm "+line))
		require.NoError(t, err)
		assert.Equal(t, "pcsm "+want, strings.Join(got, " "))
	}
}

func TestTheReferenceNamesEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile(filepath.Join("..", "..", "docs", "reference.md"))
	require.NoError(t, err)
	app := (&program{}).app()
	for _, command := range app.Commands {
		assert.True(t, strings.Contains(string(reference), "`pcsm "+command.Name), command.Name)
	}
	for name := range allFlags(app) {
		assert.True(t, strings.Contains(string(reference), "--"+name), name)
	}
}

func TestBashCompletesCommandsAndTheirFlags(t *testing.T) {
	_, script, _ := runLine(t, "completion bash")
	for typed, want := range map[string]string{
		"pcsm sta":                    "status start",
		"pcsm once --until":           "--until-caught-up",
		"pcsm --json reset le":        "lease",
		"pcsm finalize --with":        "--without-source",
		"pcsm status --with":          "",
		"pcsm once --source-file --s": "",
	} {
		complete := fmt.Sprintf(`COMP_WORDS=(%s); COMP_CWORD=%d; _pcsm; printf %%s "${COMPREPLY[*]}"`, typed, strings.Count(typed, " "))
		offered, err := exec.CommandContext(t.Context(), "bash", "-c", script+complete).CombinedOutput()
		require.NoError(t, err, string(offered))
		assert.Equal(t, want, string(offered), typed)
	}
}

func TestOnlyHarmlessNearMissesAreSuggested(t *testing.T) {
	for _, line := range []string{"migrate", "start --dry-run", "start --drop-existin", "finalize --forc", "once --verbose", "once -x"} {
		code, _, stderr := runLine(t, line)
		assert.Equal(t, 2, code, line)
		assert.NotContains(t, stderr, "Did you mean", line)
		assert.Contains(t, stderr, "--help", line)
	}
}

func TestHelpShowsOnlyTheFlagsThatACommandUses(t *testing.T) {
	_, help, _ := runLine(t, "history --help")
	assert.Contains(t, help, "--target")
	assert.NotRegexp(t, "--lease-ttl|--pushgateway|--source", help)
	_, stdout, stderr := runLine(t, "")
	assert.LessOrEqual(t, strings.Count(stdout+stderr, "\n"), 24)
}

func TestTimesAreReadAsPeopleWriteThem(t *testing.T) {
	for _, text := range []string{"1799418600.0", "2027-01-08T14:30:00Z", "2027-01-08 15:30 +01:00", "2027-01-08t14:30:00.250z", "2027-01-08 14:30 utc", "2027-01-08 09:30:00-0500"} {
		at, err := parseClusterTime(text)
		require.NoError(t, err, text)
		assert.Equal(t, bson.Timestamp{T: 1799418600}, at, text)
	}
}
