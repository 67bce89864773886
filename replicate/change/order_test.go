package change

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestInIDOrder(t *testing.T) {
	for name, c := range map[string]struct {
		ids  []string
		want []int
	}{
		"numbers":    {[]string{`256`, `{"$numberLong": "-3"}`, `2.5`, `1`}, []int{1, 3, 2, 0}},
		"strings":    {[]string{`"b"`, `"ab"`, `""`}, []int{2, 1, 0}},
		"object ids": {[]string{`{"$oid": "650000000000000000000100"}`, `{"$oid": "6500000000000000000000ff"}`}, []int{1, 0}},
		"ties stay":  {[]string{`1.5`, `1`, `1.25`, `0`}, []int{3, 0, 1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			ops := make([]Op, len(c.ids))
			for n, id := range c.ids {
				require.NoError(t, bson.UnmarshalExtJSON([]byte(`{"_id": `+id+`}`), false, &ops[n].Key))
			}
			var want []Op
			for _, n := range c.want {
				want = append(want, ops[n])
			}
			assert.Equal(t, want, slices.Collect(InIDOrder(ops)))
		})
	}
}
