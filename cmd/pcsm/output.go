package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// verdict begins the JSON object of every command.
type verdict struct {
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
}

func verdictOf(err error) verdict {
	if err != nil {
		return verdict{Error: err.Error()}
	}
	return verdict{OK: true}
}

// answer prints a command's result: the object under --json, otherwise what describe writes.
func (p *program) answer(object any, describe func(page)) error {
	p.answered = true
	if p.json {
		// A name from a database need not be valid UTF-8.
		return json.MarshalEncode(jsontext.NewEncoder(p.stdout, jsontext.AllowInvalidUTF8(true)), object)
	}
	columns := tabwriter.NewWriter(p.stdout, 0, 0, 2, ' ', 0)
	describe(page{columns})
	return columns.Flush()
}

// confirm is the answer of a command that has nothing to report but its success.
func (p *program) confirm(sentence string) error {
	return p.answer(struct {
		verdict
		Message string `json:"message"`
	}{verdictOf(nil), sentence}, func(out page) { out.row(sentence) })
}

// printError is the one place where a command's error is shown.
func (p *program) printError(err error) {
	if p.json && !p.answered {
		_ = p.answer(verdictOf(err), nil) // The error goes to standard error as well.
	}
	if p.logJSON {
		p.log.Error(err.Error())
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		_, _ = fmt.Fprintln(p.stderr, "pcsm:", printable(line))
	}
	if p.name != "" && strings.Contains(err.Error(), "`pcsm ") {
		_, _ = fmt.Fprintln(p.stderr, "pcsm: each of those commands takes --name", printable(p.name))
	}
}

// page is text for a person, in columns. Flushing it reports any failed write.
type page struct{ columns io.Writer }

func (p page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	_, _ = fmt.Fprintln(p.columns, strings.Join(cells, "\t"))
}

// rows puts a label before the first of several values.
func (p page) rows(label string, values []string) {
	for _, value := range values {
		p.row(label, value)
		label = ""
	}
}

// printable keeps names that came from a database from steering the terminal.
func printable(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
