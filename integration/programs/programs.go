// Package programs finds the servers that the tests need, and installs missing
// ones into the user's cache folder. Nothing here needs root or Docker.
package programs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const (
	defaultMongoDB     = "8.0"
	pushgatewayVersion = "v1.11.5"
)

// SourceVersion is the MongoDB version that the environment asks of sources, if any.
func SourceVersion() string { return os.Getenv("PCSM_TEST_SOURCE_VERSION") }

// TargetVersion is the MongoDB version that the environment asks of targets, if any.
func TargetVersion() string { return cmp.Or(os.Getenv("PCSM_TEST_TARGET_VERSION"), SourceVersion()) }

// Mongod returns the path of conda-forge's mongod of a version such as "7.0".
// With no version it prefers the one in PCSM_TEST_MONGOD, then one on PATH.
func Mongod(ctx context.Context, version string) (string, error) {
	if version == "" {
		if named := os.Getenv("PCSM_TEST_MONGOD"); named != "" {
			return exec.LookPath(named)
		}
		if path, found := onPath("mongod"); found {
			return path, nil
		}
		version = defaultMongoDB
	}
	path, err := Conda(ctx, "mongodb", version, "mongod")
	if err != nil {
		return "", fmt.Errorf("%w; or install MongoDB, and put mongod on PATH or name it in PCSM_TEST_MONGOD", err)
	}
	return path, nil
}

// Conda returns the path of a program in a conda-forge package.
func Conda(ctx context.Context, pkg, version, program string) (string, error) {
	return cached(pkg+"-"+version, filepath.Join("bin", program), func(dir string) (*exec.Cmd, error) {
		conda, found := onPath("micromamba", "mamba", "conda")
		if !found {
			return nil, errors.New("put micromamba, mamba or conda on PATH")
		}
		return exec.CommandContext(ctx, conda, "create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", pkg+"="+version), nil
	})
}

// Pushgateway returns the path of one on PATH, or of one built from its Go module.
func Pushgateway(ctx context.Context) (string, error) {
	if path, found := onPath("pushgateway", "prometheus-pushgateway"); found {
		return path, nil
	}
	return cached("pushgateway-"+pushgatewayVersion, "pushgateway", func(dir string) (*exec.Cmd, error) {
		install := exec.CommandContext(ctx, "go", "install", "github.com/prometheus/pushgateway@"+pushgatewayVersion)
		install.Env = append(os.Environ(), "GOBIN="+dir)
		return install, nil
	})
}

func onPath(names ...string) (path string, found bool) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// cached returns the path of program in the cache's folder name, and installs it there if need be.
func cached(name, program string, installer func(dir string) (*exec.Cmd, error)) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "pcsm", name)
	lock, err := lockFile(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()

	// A conda environment cannot be renamed into place, so a marker shows an install that was cut short.
	path, unfinished := filepath.Join(dir, program), dir+".unfinished"
	if exists(path) && !exists(unfinished) {
		return path, nil
	}
	install, err := installer(dir)
	if err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	if err := errors.Join(os.WriteFile(unfinished, nil, 0o600), os.RemoveAll(dir)); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "Installing %s into %s\n", name, dir)
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("install %s: %w\n%s", name, err, output)
	}
	return path, os.Remove(unfinished)
}

// lockFile waits for an exclusive lock, which lasts until the file is closed.
func lockFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
