package main

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"github.com/xhit/go-str2duration/v2"
)

// unquote takes off the spaces and the pair of quotes that some readers of env files leave on.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && strings.IndexByte(`"'`, text[0]) >= 0 && strings.IndexByte(text[1:], text[0]) == last-1 {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

var switchWords = map[string]string{"yes": "true", "y": "true", "on": "true", "no": "false", "n": "false", "off": "false"}

// tidy rewrites a value as people type it into the form that its flag parses. An error never quotes it, as it may be a misplaced secret.
func tidy(flag cli.Flag, givenAs, value string) (string, error) {
	if flag.Names()[0] == "exec" {
		return strings.TrimSpace(value), nil // Its quotes are the shell's.
	}
	value = unquote(value)
	plain := strings.ToLower(strings.ReplaceAll(value, " ", ""))
	switch flag.(type) {
	case *cli.DurationFlag:
		duration, err := str2duration.ParseDuration(plain)
		if err != nil {
			return "", fmt.Errorf("%s takes a duration with its unit, such as 90s, 5m, 2h or 1d", givenAs)
		}
		return duration.String(), nil
	case *cli.IntFlag:
		// Only thousands and millions: there is no use for a thousandth.
		number, unit, err := humanize.ParseSI(strings.ReplaceAll(plain, "m", "M"))
		if whole := math.Round(number); err == nil && unit == "" && math.Abs(number-whole) < 1e-6 && math.Abs(whole) <= math.MaxInt32 {
			return strconv.Itoa(int(whole)), nil
		}
		return "", fmt.Errorf("%s takes a whole number, such as 500 or 10k", givenAs)
	case *cli.BoolFlag:
		on, err := strconv.ParseBool(cmp.Or(switchWords[plain], plain))
		if err != nil {
			return "", fmt.Errorf("%s takes true or false", givenAs)
		}
		return strconv.FormatBool(on), nil
	}
	return value, nil
}
