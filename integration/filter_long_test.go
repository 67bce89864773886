//go:build long

package integration

import "testing"

func TestShortRunsGetPastMoreExcludedWritesThanOneCanScan(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.kept", `{"_id": "before"}`)
	p.catchUp("--exclude-namespaces=db.noise")
	p.source.insertNumbered("db.noise", 0, 1_200_000, 0)
	p.source.insert("db.kept", `{"_id": "after"}`)

	p.await("a short run reaches the selected write", func() bool {
		p.shortRun("--run-for=2s")
		return p.target.count("db.kept", `{}`) == 2
	})
	p.catchUp()
	p.requireCopyOf("db.kept")
}
