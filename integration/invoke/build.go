package invoke

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"pcsm/integration/process"
)

// Build compiles pcsm into a temporary folder, with the race detector if this
// program has it. A binary named in PCSM_TEST_BINARY is used as it is.
func Build(ctx context.Context) (path string, remove func() error, err error) {
	if named := os.Getenv("PCSM_TEST_BINARY"); named != "" {
		path, err = exec.LookPath(named)
		return path, func() error { return nil }, err
	}
	dir, remove, err := process.TempDir("pcsm-binary-")
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "pcsm")
	build := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", hasRaceDetector()), "-o", path, "pcsm/cmd/pcsm")
	if output, err := build.CombinedOutput(); err != nil {
		return "", nil, errors.Join(fmt.Errorf("build pcsm: %w\n%s", err, output), remove())
	}
	return path, remove, nil
}

// BuildRelease compiles an earlier commit of this repository into a temporary folder. It needs the git history.
func BuildRelease(ctx context.Context, commit string) (path string, remove func() error, err error) {
	dir, remove, err := process.TempDir("pcsm-release-")
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "pcsm")
	if err = export(ctx, commit, dir); err == nil {
		_, err = runIn(ctx, dir, "go", "build", "-buildvcs=false", "-o", path, "./cmd/pcsm")
	}
	if err != nil {
		return "", nil, errors.Join(fmt.Errorf("build release %s: %w", commit, err), remove())
	}
	return path, remove, nil
}

// export writes a commit's files into a folder.
func export(ctx context.Context, commit, dir string) error {
	archive := filepath.Join(dir, "source.tar")
	// In a subfolder, git would archive only that.
	root, err := runIn(ctx, "", "git", "rev-parse", "--show-toplevel")
	if err == nil {
		_, err = runIn(ctx, root, "git", "archive", "--output", archive, commit)
	}
	if err != nil {
		return fmt.Errorf("this needs a git clone with its history (in a shallow one, run `git fetch --unshallow`): %w", err)
	}
	_, err = runIn(ctx, dir, "tar", "-xf", archive)
	return err
}

func runIn(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, args[0], err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
