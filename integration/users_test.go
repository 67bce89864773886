package integration

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
	"pcsm/integration/workload"
)

const createApp = `{"createUser": "app", "pwd": "first", "roles": [{"role": "readWrite", "db": "shop"}]}`

// loggedIn returns a client of a user of a database.
func (s side) loggedIn(database, name, password string) *mongo.Client {
	s.t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(s.URIAs(url.UserPassword(name, password), "authSource="+database)))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = client.Disconnect(s.t.Context()) }) // The context has ended, so it does not wait.
	return client
}

func (s side) canRead(namespace, database, name, password string) bool {
	s.t.Helper()
	collection := s.collection(namespace)
	_, err := s.loggedIn(database, name, password).Database(collection.Database().Name()).Collection(collection.Name()).CountDocuments(s.t.Context(), bson.M{})
	return err == nil
}

// withRolesForBothWays returns a pair whose pcsm has the roles that the manual names for a cutover and the way back.
func (p *pair) withRolesForBothWays() *pair {
	roles := []string{"backup", "restore", "readWriteAnyDatabase", "dbAdminAnyDatabase"}
	if p.source.Config != nil || p.target.Config != nil {
		roles = append(roles, "clusterManager", "clusterMonitor", "hostManager")
	}
	return p.withURIs(p.source.scramUser("both", roles...), p.target.scramUser("both", roles...))
}

// migrateAndGoBack takes an application with a user of its own to the target and back.
func (p *pair) migrateAndGoBack() {
	p.t.Helper()
	p.source.do("admin", createApp)
	p.source.do("shop", indexOrders)
	w := p.load(workload.Workload{Documents: 100})
	if p.source.Config != nil {
		p.source.shardWorkload("shop")
	}
	p.settle("--copy-users", "--protect-target")
	for round := range 2 {
		from, to := p.source.loggedIn("admin", "app", "first"), p.target.loggedIn("admin", "app", "first")
		_, err := to.Database("shop").Collection(workload.Orders).InsertOne(p.t.Context(), bson.M{})
		require.True(p.t, workload.IsBlocked(err), "round %d: %v", round, err)
		p.source.do("shop", `{"delete": "orders", "deletes": [{"q": {}, "limit": 0}]}`)
		w.Seed = seed(p.t)
		writer, application := w.Start(p.t.Context(), from), p.startApplication(from, to)

		p.run("cutover", "--exec", application.MoveCommand())

		require.NoError(p.t, application.AwaitMove(p.t.Context()))
		require.NoError(p.t, writer.Stop())
		require.NoError(p.t, application.Stop())
		assert.Equal(p.t, application.Acknowledged(), p.target.count(orders, `{}`))
		require.NoError(p.t, p.compare(compare.Options{Ignored: func(namespace string) bool { return namespace == orders }}))
		p = p.turned()
		p.write(w, 50)
		p.goBack(0)
	}
}

func newAuthenticatedPair(t *testing.T) *pair {
	both := cluster.Options{Auth: true, Version: programs.SourceVersion()}
	return newOwnPair(t, both, both)
}

func TestAMigrationWithUsersGoesThereAndBackWithTheDocumentedRoles(t *testing.T) {
	newAuthenticatedPair(t).withRolesForBothWays().migrateAndGoBack()
}

func TestWhatTheUsersLackIsSaidBeforeACutover(t *testing.T) {
	root := newOwnPair(t, cluster.Options{Auth: true}, cluster.Options{Auth: true})
	root.source.do("admin", createApp)
	root.source.insert("shop.c", `{"_id": 1}`)
	p := root.asDocumentedUsers(side.scramUser)
	p.refuses([]string{"--copy-users", "restore"}, "once", "--copy-users")
	p.refuses([]string{"--protect-target", "restore"}, "once", "--protect-target")
	p.catchUp()

	advice := p.run("check").Stdout
	assert.Contains(t, advice, "the target lacks the users app@admin\n")
	assert.Contains(t, advice, "the way back is closed")
	p.withURIs(p.source.scramUser("reader", "readAnyDatabase"), p.pcsm.Target).refuses([]string{"backup", "pcsm finalize"}, "cutover")

	privileged := p.startApplication(root.source.Client, root.target.Client)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "does not stop: root@admin")
	require.NoError(t, privileged.Stop())
	assert.Contains(t, p.run("cutover").Stderr, "app@admin")
	assert.Equal(t, privileged.Acknowledged(), p.target.count(orders, `{}`))
	p.withURIs("", p.pcsm.Source).run("unblock")
	_, err := p.source.loggedIn("admin", "app", "first").Database("shop").Collection("c").InsertOne(t.Context(), bson.M{})
	assert.NoError(t, err)
}

func (p *pair) followUsers() {
	p.t.Helper()
	p.source.insert("shop.c", `{"_id": 1}`)
	p.source.do("shop",
		`{"createRole": "z", "privileges": [{"resource": {"db": "shop", "collection": "c"}, "actions": ["find"]}], "roles": []}`,
		`{"createRole": "a", "privileges": [], "roles": ["z"]}`, `{"createRole": "clash", "privileges": [], "roles": ["read"]}`,
		`{"createUser": "clerk", "pwd": "first", "roles": ["a"], "customData": {"team": 1}}`,
		`{"createUser": "remote", "pwd": "first", "roles": ["a"], "authenticationRestrictions": [{"clientSource": ["192.0.2.1"]}]}`,
		`{"createUser": "theirs", "pwd": "first", "roles": ["read"]}`, `{"createUser": "dependent", "pwd": "first", "roles": ["clash"]}`,
		`{"createUser": "leaver", "pwd": "first", "roles": ["read"]}`)
	p.target.do("shop", `{"createUser": "theirs", "pwd": "own", "roles": ["read"]}`, `{"createRole": "clash", "privileges": [], "roles": ["dbOwner"]}`)
	p.pcsm.Env = []string{"PCSM_LOG_LEVEL=trace"}

	shown := p.catchUp("--copy-users").Output()

	for name, password := range map[string]string{"clerk": "first", "leaver": "first", "theirs": "own"} {
		assert.True(p.t, p.target.canRead("shop.c", "shop", name, password), name)
	}
	assert.False(p.t, p.target.canRead("shop.c", "shop", "remote", "first"))
	assert.False(p.t, p.target.canRead("shop.c", "shop", "dependent", "first"))
	for _, clash := range []string{"user theirs@shop", "role clash@shop", "user dependent@shop"} {
		assert.Contains(p.t, p.run("status").Stdout, clash)
	}

	p.source.do("shop", `{"updateUser": "clerk", "pwd": "second"}`, `{"dropUser": "leaver"}`, `{"dropUser": "theirs"}`, `{"dropRole": "clash"}`,
		`{"updateRole": "a", "roles": [], "privileges": [{"resource": {"db": "shop", "collection": "d"}, "actions": ["find"]}]}`, `{"updateRole": "z", "roles": ["a"]}`)
	shown += p.catchUp().Output() + p.run("status", "--json").Output() + p.run("check").Output() + p.run("history").Output()

	assert.True(p.t, p.target.canRead("shop.d", "shop", "clerk", "second"))
	assert.False(p.t, p.target.canRead("shop.c", "shop", "clerk", "second"))
	assert.False(p.t, p.target.canRead("shop.c", "shop", "leaver", "first"))
	assert.True(p.t, p.target.canRead("shop.c", "shop", "theirs", "own"))
	for _, user := range p.source.find("admin.system.users", bson.M{}) {
		assert.NotContains(p.t, shown, user.Lookup("credentials", "SCRAM-SHA-256", "storedKey").StringValue())
	}
}

func TestUsersAndRolesAreCopiedAndFollowed(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Auth: true}, cluster.Options{Auth: true})
	p = p.withURIs(p.source.scramUser("pcsm", sourceRoles...), p.target.scramUser("pcsm", append([]string{"restore"}, targetRoles...)...))
	p.followUsers()

	before := p.target.now()
	p.catchUp()
	assert.Empty(t, p.target.writesSince(before, `^admin\.system`))
	assert.Contains(t, p.run("status").Stdout, "user pcsm@admin")
}

func TestAPartialSelectionTakesOnlyItsOwnUsers(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{})
	p.source.insert("shop.c", `{"_id": 1}`)
	p.source.do("shop", `{"createUser": "inside", "pwd": "p", "roles": ["read"]}`)
	p.source.do("other", `{"createUser": "outside", "pwd": "p", "roles": ["read"]}`)
	p.source.do("admin", createApp, `{"createUser": "operator", "pwd": "p", "roles": ["readAnyDatabase"]}`,
		`{"createRole": "wide", "privileges": [{"resource": {"db": "other", "collection": ""}, "actions": ["find"]}], "roles": []}`,
		`{"createUser": "both", "pwd": "p", "roles": ["wide", {"role": "read", "db": "shop"}]}`)
	p.catchUp("--include-namespaces=shop")

	p.run("amend", "--copy-users")
	awaitHit, _ := p.target.failCommands(appName, bson.M{"times": 1}, bson.M{"blockConnection": true, "blockTimeMS": 200, "namespace": "admin.system.users"}, "insert")
	killed := p.start("once", "--instance-id=killed")
	awaitHit()
	killed.Kill()
	p.await("its last command has run", func() bool { return p.target.count("admin.system.users", `{}`) > 0 })
	p.catchUp("--instance-id=killed")

	assert.Equal(t, []string{"admin.app", "shop.inside"}, p.target.ids("admin.system.users"))
	assert.Len(t, p.status().Users.LeftOut, 4)
	p.source.do("admin", `{"dropUser": "app"}`)
	p.catchUp()
	assert.Equal(t, []string{"shop.inside"}, p.target.ids("admin.system.users"))
}
