package selection

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/replicate/change"
)

func renamesOf(t *testing.T, entries ...string) Renames {
	renames, err := ParseRenames(entries)
	require.NoError(t, err)
	return renames
}

func TestRenamesAreReadAsPeopleWriteThem(t *testing.T) {
	assert.Equal(t, renamesOf(t, "a.x.y=b.z", "prod.*=stage.*"), renamesOf(t, " prod = stage ,\r\n a.x.y=b.z\n", "prod=stage.*"))
	for entry, cause := range map[string]string{
		"prod": "expected", "a=b=c": "expected", "a.*=b.c": "expected", "t_*.*=u.*": "expected", "a.x*=b.y*": "expected", "*=b": "expected", "a=": "expected",
		"a=admin": "never replicated", "a.x=b.system.y": "does not allow", "a=b,a=c": "also renamed", "a.x=c.z,b.y=c.z": "would land on",
	} {
		_, err := ParseRenames([]string{entry})
		assert.ErrorContains(t, err, cause, entry)
	}
}

func TestEveryNameComesBackAndHasOneShare(t *testing.T) {
	var names []change.Namespace
	for _, text := range []string{"a.c", "a.d", "b.e", "m.own", "other.c"} {
		names = append(names, change.ParseNamespace(text))
	}
	forward := Selection{Renames: renamesOf(t, "a=m", "b=m", "a.c=n.f")}.Divided(3, map[change.Namespace]int64{names[0]: 9, names[1]: 5})
	for _, name := range names {
		owners, copied := 0, forward.Renames.Apply(name)
		for index := range forward.Share.Count {
			forward.Share.Index = index
			back := forward.Reversed(names)
			assert.Equal(t, name, back.Renames.Apply(copied))
			has := forward.Has(name.DB, name.Name)
			assert.Equal(t, []bool{has, has, has}, []bool{forward.HasCopy(copied), back.Has(copied.DB, copied.Name), back.HasCopy(name)}, "%s in share %d", name, index)
			if has {
				owners++
			}
		}
		assert.Equal(t, 1, owners, name)
	}
	assert.Equal(t, "n.system.buckets.f", forward.Renames.Apply(change.ParseNamespace("a.system.buckets.c")).String())
}

func TestSharesAreBalancedBeyondTheirTable(t *testing.T) {
	sizes, loads := map[change.Namespace]int64{}, make([]int64, 4)
	for n := range 3000 {
		sizes[change.Namespace{DB: fmt.Sprint("tenant", n), Name: "orders"}] = int64(n * n)
	}
	divided := Selection{}.Divided(len(loads), sizes)
	for name, size := range sizes {
		for divided.Share.Index = 0; !divided.Has(name.DB, name.Name); {
			divided.Share.Index++
		}
		loads[divided.Share.Index] += size
	}
	for _, load := range loads {
		assert.InEpsilon(t, loads[0], load, 0.01)
	}
}

func TestOneClusterNeedsDisjointNames(t *testing.T) {
	for _, c := range []struct {
		include, rename string
		disjoint        bool
	}{
		{"old", "old=new", true}, {"old.log_*", "old=new", true}, {"db.a", "db.a=db.b", true},
		{"", "old=new", false}, {"old,new", "old=new", false}, {"o*", "old=new", false}, {"db", "db.a=other.b", false},
		{"a,b", "a=b,b=c", false}, {"old", "old=new,old.x=old.y", false},
	} {
		selected, err := Parse([]string{c.include}, nil)
		require.NoError(t, err)
		selected.Renames = renamesOf(t, c.rename)
		assert.Equal(t, c.disjoint, selected.Disjoint(), c)
	}
}

func TestQueriesAreReadAsPeopleWriteThem(t *testing.T) {
	plain, err := ParseWhere([]string{`a.*={"n":1}`, `b.c={"text":"x=y, {z};"}`})
	require.NoError(t, err)
	// The flags' library cuts a value at each newline.
	typed, err := ParseWhere([]string{` b.c = {`, `  "text": "x=y, {z};"` + "\r", `}; a={"n": 1} `})
	require.NoError(t, err)
	assert.Equal(t, plain, typed)

	for entry, cause := range map[string]string{
		`a.c`: "expected", `a.c={n: 1}`: "double quotes", `a.c={"n": 1}}`: "expected", `a.c={"n": 1, "n": 2}`: "duplicate", `a.c={}`: "empty", `a,b={"n": 1}`: "one pattern",
		`a.c={"$where": "true"}`: "JavaScript", `a.c={"$or": [{"$expr": {"$function": {}}}]}`: "JavaScript",
		`a.c={"$sampleRate": 0.5}`: "chance", `a.c={"$expr": {"$lt": [{"$rand": {}}, 0.5]}}`: "chance",
		`a.c={"$expr": {"$lt": ["$at", "$$NOW"]}}`: "time", `a.c={"$expr": {"$in": ["r", "$$USER_ROLES.role"]}}`: "more than the document",
		`a.c={"$text": {"$search": "x"}}`: "more than the document", `a.c={"at": {"$near": [0, 0]}}`: "more than the document",
		`a.c={"$merge": "x"}`: "no operator",
	} {
		_, err := ParseWhere([]string{entry})
		assert.ErrorContains(t, err, cause, entry)
	}
	_, err = ParseWhere([]string{`a.c={"name": "$$NOW", "$expr": {"$eq": ["$name", {"$literal": "$$NOW"}]}}`})
	assert.NoError(t, err, "text stays text")
}
