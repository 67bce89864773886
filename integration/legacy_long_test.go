//go:build long

package integration

import "testing"

func TestAReplacementThatLooksLikeADiffNamesItsCollectionOn7(t *testing.T) { namesAFalseDiff(t, "7.0") }
