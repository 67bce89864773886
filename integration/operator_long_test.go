//go:build long

package integration

import (
	"strconv"
	"testing"
)

func TestManyRandomOrdersOfCommandsLoseNoWrite(t *testing.T) {
	for n := range 8 {
		t.Run(strconv.Itoa(n), func(t *testing.T) { testOperator(t, 200) })
	}
}
