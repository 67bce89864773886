//go:build long

package integration

import (
	"strconv"
	"testing"
)

func TestManyRandomHistoriesAreCopiedExactly(t *testing.T) {
	for n := range 24 {
		t.Run(strconv.Itoa(n), func(t *testing.T) { newPair(t).testRandomHistory(1500) })
	}
}
