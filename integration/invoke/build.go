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

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
