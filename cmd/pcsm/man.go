package main

import (
	"io"

	"github.com/urfave/cli/v2"
)

func (p *program) manCommand() *cli.Command {
	return &cli.Command{
		Name:  "man",
		Usage: "print this help as a man page",
		Action: func(*cli.Context) error {
			// The running app's flags hold the environment's values, passwords too.
			page, err := p.app().ToManWithSection(1)
			if err == nil {
				_, err = io.WriteString(p.stdout, page)
			}
			return err
		},
	}
}
