package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

var removeBinary = func() error { return nil }

// binary builds pcsm for the first test that runs it.
var binary = sync.OnceValues(func() (string, error) {
	path, remove, err := invoke.Build(context.Background())
	if err == nil {
		removeBinary = remove
	}
	return path, err
})

// idlePairs holds the clean pairs that no test is using. There are never more than tests run at once.
var idlePairs = make(chan [2]*cluster.Cluster, 64)

func TestMain(m *testing.M) {
	code := m.Run()
	err := removeBinary()
	close(idlePairs)
	for idle := range idlePairs {
		err = errors.Join(err, idle[0].Close(), idle[1].Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "clean up:", err)
		code = 1
	}
	os.Exit(code)
}
