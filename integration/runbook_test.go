package integration

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

// runbook is a page of the manual: the lines of its shell blocks, by the heading above them.
type runbook map[string][]string

func readRunbook(t *testing.T, page string) runbook {
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	require.NoError(t, err)
	book, heading, inBlock := runbook{}, "", false
	for line := range strings.SplitSeq(string(text), "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			inBlock = line == "```sh"
		case inBlock:
			book[heading] = append(book[heading], line)
		case strings.HasPrefix(line, "#"):
			heading = strings.TrimLeft(line, "# ")
		}
	}
	return book
}

// follow runs the commands under a heading in a shell, and takes them off the page. replacements are pairs of what the page has and what stands for it here.
func (p *pair) follow(book runbook, heading string, replacements ...string) string {
	p.t.Helper()
	require.NotEmpty(p.t, book[heading], heading)
	script := strings.NewReplacer(replacements...).Replace(strings.Join(book[heading], "\n"))
	delete(book, heading)
	shell := exec.CommandContext(p.t.Context(), "sh", "-ec", `pcsm() { "$0" "$@"; }`+"\n"+script, p.built().Path)
	shell.Env = p.pcsm.Environment()
	output, err := shell.CombinedOutput()
	require.NoError(p.t, err, "%s\n%s", script, output)
	return string(output)
}

func (book runbook) requireFollowed(t *testing.T) {
	assert.Empty(t, slices.Collect(maps.Keys(book)), "no test runs the commands under these headings")
}

// inTurn runs a part of a test on clusters that it then empties.
func (p *pair) inTurn(part func()) {
	part()
	require.NoError(p.t, cmp.Or(p.source.Clean(p.t.Context()), p.target.Clean(p.t.Context())))
}

func TestEveryRecipeWorks(t *testing.T) {
	p, book := newReversiblePair(t), readRunbook(t, "recipes.md")
	p.inTurn(func() {
		p.source.insert("prod.orders", `{"_id": 1}`)
		p.source.insert("prod.people", `{"_id": 1}`)
		p.follow(book, "Production into a staging database")
		p.requireVerified(compare.Options{Renamed: renaming("prod.*", "stage.*", "prod.orders", "stage.sales")})
		p.source.insert("old.c", `{"_id": 1}`)
		p.follow(book, "Rename a database in place")
		assert.Equal(t, []string{"1"}, p.source.ids("new.c"))
	})
	p.inTurn(func() {
		p.source.insert("app.c", `{"_id": 1, "tenant": 42}`, `{"_id": 2, "tenant": 7}`)
		p.follow(book, "One tenant to a cluster of its own")
		p.target.insert("app.c", `{"_id": 3, "tenant": 42}`)
		p.follow(book, "And back")
		assert.Equal(t, [][]string{{"1", "2", "3"}, {"1", "3"}}, [][]string{p.source.ids("app.c"), p.target.ids("app.c")})
	})
	p.inTurn(func() {
		west := p.fromAnotherSource()
		p.source.insert("shop.c", `{"_id": "east"}`)
		west.source.insert("shop.c", `{"_id": "west"}`)
		assert.Contains(t, p.withEnv("EAST="+p.pcsm.Source, "WEST="+west.pcsm.Source).follow(book, "Two clusters into one"), "--name west")
		assert.Equal(t, [][]string{{"east"}, {"west"}}, [][]string{p.target.ids("shop.c"), p.target.ids("shop_west.c")})
	})
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.insert("db.d", `{"_id": 1}`)
	p.follow(book, "More than one machine")
	p.requireFinalCopy()
	book.requireFollowed(t)
}

func TestTheMigrationRunbookWorks(t *testing.T) {
	t.Parallel()
	guarded := cluster.Options{Auth: true, Version: programs.SourceVersion()}
	p, book := newLonePair(t, guarded, guarded).withRolesForBothWays(), readRunbook(t, "migration.md")
	p.source.insert("shop.orders", `{"_id": 1}`)
	p.source.insert("shop.sessions", `{"_id": 1}`)
	p.source.do("shop", `{"createUser": "application", "pwd": "throwaway", "roles": ["readWrite"]}`)

	p.follow(book, "1. Prepare", "mongodb://pcsm:…@old.example/?replicaSet=old", p.pcsm.Source, "mongodb://pcsm:…@new.example/?replicaSet=new", p.pcsm.Target)
	p.follow(book, "2. Copy")
	p.follow(book, "Change the selection")
	p.source.do("shop", `{"drop": "sessions"}`)
	assert.Contains(t, p.follow(book, "3. Cut over", "kubectl", "echo"), "set env")
	assert.True(t, p.target.canRead("shop.orders", "shop", "application", "throwaway"))
	p.target.insert("shop.orders", `{"_id": 2}`)
	p.turned().follow(book, "4. Keep a way back")
	assert.Equal(t, []string{"1", "2"}, p.source.ids("shop.orders"))
	p.withEnv("OLD_CLUSTER="+p.pcsm.Source).follow(book, "Write blocks")
	assert.False(t, p.source.isBlocked())
	book.requireFollowed(t)
}

func TestTheStandbyRunbookWorks(t *testing.T) {
	p, book := newReversiblePair(t), readRunbook(t, "standby.md")
	begin := book["A standby and its promotion"]
	p.inTurn(func() {
		p.source.insert("shop.orders", `{"_id": 1}`)
		p.follow(book, "A standby and its promotion")
		p.follow(book, "Keep it proven")
		p.run("amend", "--delay=4h")
		p.source.insert("shop.orders", `{"_id": 2}`)
		p.source.do("shop", `{"drop": "orders"}`)
		mistake := regexp.MustCompile(`\d{10}\.\d+`).FindString(p.run("pending").Stdout)
		p.follow(book, "Recover from a mistake", "1799400000.7", mistake)
		assert.Equal(t, []string{"1", "2"}, p.target.ids("shop.orders"))
	})
	p.source.insert("shop.orders", `{"_id": 1}`)
	p.follow(runbook{"again": begin}, "again")
	p.source.insert("shop.orders", `{"_id": "lost"}`)
	p.withURIs("", p.pcsm.Target).follow(book, "When the source is gone")
	refused := fmt.Sprintf("pcsm start && exit 1 || [ $? = %d ]  ", invoke.ExitNeedsPerson)
	p.turned().follow(book, "When the old source returns", "pcsm start  ", refused)
	assert.Equal(t, []string{"shop.orders lost"}, p.source.savedIDs())
	book.requireFollowed(t)
}
