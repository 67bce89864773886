package cluster

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
)

// quoting is an error whose text has a part that may come from a user's document.
type quoting struct {
	error
	quote string
}

func (q quoting) Unwrap() error { return q.error }

// Quoting marks a part of err's text as a user's data.
func Quoting(quote string, err error) error { return quoting{err, quote} }

// PublicText is err's text up to the first part that may quote a document. Any message of a server may.
func PublicText(err error) string {
	text := err.Error()
	for _, quote := range quotesIn(err) {
		if quote != "" {
			text, _, _ = strings.Cut(text, quote)
		}
	}
	return text
}

func quotesIn(err error) (quotes []string) {
	switch found := err.(type) { //nolint:errorlint // This walks the whole tree itself.
	case quoting:
		return append(quotesIn(found.error), found.quote)
	case mongo.ServerError, driver.Error, driver.WriteCommandError:
		const start = 8 // A long message is abridged, so only its start is sure to be there.
		return []string{found.Error()[:min(start, len(found.Error()))]}
	case interface{ Unwrap() error }:
		return quotesIn(found.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range found.Unwrap() {
			quotes = append(quotes, quotesIn(inner)...)
		}
	}
	return quotes
}
