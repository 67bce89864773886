package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"
)

// The Makefile sets these. A plain go install leaves them to the toolchain's own stamp.
var version, commit string

type buildInfo struct {
	verdict
	Version   string `json:"version"`
	Commit    string `json:"commit"`
	GoVersion string `json:"goVersion"`
}

func (p *program) versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the version, commit and Go version",
		Flags: []cli.Flag{switchFlag("", "json", "print one JSON object")},
		Action: func(*cli.Context) error {
			build := readBuildInfo()
			return p.answer(build, func(out page) {
				out.row("Version", build.Version)
				out.row("Commit", build.Commit)
				out.row("Go", build.GoVersion)
			})
		},
	}
}

func readBuildInfo() buildInfo {
	var stampedVersion, stampedCommit string
	if stamp, ok := debug.ReadBuildInfo(); ok {
		stampedVersion = stamp.Main.Version
		for _, setting := range stamp.Settings {
			if setting.Key == "vcs.revision" {
				stampedCommit = setting.Value
			}
		}
	}
	return buildInfo{verdictOf(nil), cmp.Or(version, stampedVersion, "unknown"), cmp.Or(commit, stampedCommit, "unknown"), runtime.Version()}
}
