package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"

	"pcsm/replicate/activity"

	"golang.org/x/term"
)

var logLevels = map[string]slog.Level{
	"":      slog.LevelInfo,
	"trace": activity.Trace,
	"debug": slog.LevelDebug,
	"info":  slog.LevelInfo,
	"warn":  slog.LevelWarn,
	"error": slog.LevelError,
}

func (p *program) startLogging(levelName string, asJSON bool) error {
	level, known := logLevels[strings.ToLower(levelName)]
	if !known {
		return fmt.Errorf("--log-level must be trace, debug, info, warn or error, not %q", levelName)
	}
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: nameTraceLevel}
	p.logJSON = asJSON
	if asJSON {
		p.log = slog.New(slog.NewJSONHandler(p.stderr, options))
	} else {
		p.log = slog.New(slog.NewTextHandler(p.stderr, options))
	}
	return nil
}

func nameTraceLevel(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.LevelKey && attr.Value.Equal(slog.AnyValue(activity.Trace)) {
		attr.Value = slog.StringValue("TRACE")
	}
	return attr
}

// console is standard error, which log lines share with a progress bar.
type console struct {
	mu         sync.Mutex
	out        io.Writer
	isTerminal bool
}

func newConsole(out io.Writer) *console {
	file, isFile := out.(*os.File)
	return &console{out: out, isTerminal: isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

// Write erases any bar first. The bar's next update draws it again.
func (c *console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isTerminal {
		const eraseLine = "\r\x1b[K"
		if _, err := io.WriteString(c.out, eraseLine); err != nil {
			return 0, err
		}
	}
	return c.out.Write(text)
}
