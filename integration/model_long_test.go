//go:build long

package integration

import (
	"strconv"
	"testing"

	"pcsm/integration/model"
)

func TestManyRandomHistoriesAreCopiedExactly(t *testing.T) {
	for n := range 24 {
		t.Run(strconv.Itoa(n), func(t *testing.T) { newPair(t).testRandomHistory(model.Options{Steps: 1500, Reshaped: n%3 == 2}) })
	}
}
