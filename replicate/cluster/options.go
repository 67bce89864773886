package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

// unheeded describes what a valid connection string asks for in vain. It shows no option's value.
func unheeded(side, uri string) (notes []string) {
	// A valid one has no slash in its password.
	_, rest, _ := strings.Cut(uri, "://")
	_, tail, _ := strings.Cut(rest, "/")
	// With a host of its own, the parser asks no DNS server.
	parsed, err := connstring.Parse("mongodb://host/" + tail)
	if err != nil {
		return nil
	}
	note := func(format string, args ...any) {
		notes = append(notes, "in the "+side+"'s connection string, "+fmt.Sprintf(format, args...))
	}
	if db := parsed.Database; db != "" && db != "admin" {
		note("the path /%s selects nothing: it only says where the user is defined; --include-namespaces selects", db)
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.Options)) {
		value := parsed.Options[name][0]
		poolSize, _ := strconv.Atoi(value)
		switch _, unknown := parsed.UnknownOptions[name]; {
		case unknown && strings.HasPrefix(name, "tlsallowinvalid"):
			note("the driver ignores %s; it knows only tlsInsecure", name)
		case unknown:
			note("the driver ignores %s", name)
		case name == "w" && value != "majority", slices.Contains([]string{"journal", "wtimeoutms", "readconcernlevel", "timeoutms"}, name):
			note("pcsm overrides %s, as its guarantees depend on its own", name)
		case name == "maxpoolsize" && poolSize != 0 && poolSize < smallestPool:
			note("pcsm raises maxPoolSize to %d", smallestPool)
		case side == "target" && (name == "readpreference" && value != "primary" || name == "readpreferencetags" || name == "maxstalenessseconds"):
			note("pcsm overrides %s, as it reads the target's primary", name)
		}
	}
	return notes
}
