//go:build long

package integration

import "testing"

func TestHundredsOfKillsLoseNothing(t *testing.T) { testKills(t, 100) }
