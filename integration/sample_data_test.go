package integration

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"pcsm/integration/samples"
)

// sampleFolder lies beside the checkout. Its files are other people's, so they are not part of it.
const sampleFolder = "../../shared/data"

// loadSamples reads the sample folder, or without one generates documents of the same shape.
func loadSamples(t *testing.T) samples.Set {
	t.Helper()
	set, err := samples.Read(sampleFolder)
	if errors.Is(err, fs.ErrNotExist) {
		t.Log("no " + sampleFolder + ": using generated documents")
		set, err = samples.Generate(seed(t))
	}
	require.NoError(t, err)
	return set
}
