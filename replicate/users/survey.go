package users

import (
	"context"
	"crypto/sha256"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
)

// Lacking names the source's users that may reach the selection, and that the target does not have. It takes no privilege there.
func Lacking(ctx context.Context, source, target *cluster.Cluster, selected selection.Selection) ([]string, error) {
	const askedAtOnce = 16
	all, err := readSource(ctx, source)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	login, err := source.Login(ctx)
	if err != nil {
		return nil, err
	}
	reaches := func(role account) bool { return role.Key.DB == "admin" || selected.Reaches(role.Key.DB) }
	sorted := all.sorted()
	names := make([]string, len(sorted))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(askedAtOnce)
	for n, user := range sorted {
		if key := user.Key; !key.IsRole && !login.Is(key.DB, key.Name) && (all.belongs(user, selected) || all.inherits(user, reaches)) {
			group.Go(func() error {
				// A server tells anyone how a user that it has can log in.
				reply, err := target.Run(ctx, "admin", cluster.Command("hello", 1).With(bson.M{"saslSupportedMechs": key.DB + "." + key.Name}))
				if reply.Lookup("saslSupportedMechs").IsZero() {
					names[n] = key.Name + "@" + key.DB
				}
				return err
			})
		}
	}
	err = group.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// PrivilegedWriter names a user whom a write block would not stop, and who has written since a time; or "".
// Only a replica set's oplog tells, and only of retryable writes and transactions.
func PrivilegedWriter(ctx context.Context, source *cluster.Cluster, since bson.Timestamp) (string, error) {
	if !source.Info().HasOneOplog() {
		return "", nil
	}
	all, err := readSource(ctx, source)
	bypasses := func(role account) bool {
		return role.Key.DB == "admin" && slices.Contains([]string{"root", "restore", "__system"}, role.Key.Name) ||
			slices.ContainsFunc(role.privileges, func(p cluster.Privilege) bool { return p.Allows(cluster.BypassBlockAction) })
	}
	names := map[string]string{}
	var digests [][]byte
	for key, user := range all {
		if !key.IsRole && all.inherits(user, bypasses) {
			// A session bears this digest of its user.
			digest := sha256.Sum256([]byte(key.Name + "@" + key.DB))
			names[string(digest[:])], digests = key.Name+"@"+key.DB, append(digests, digest[:])
		}
	}
	var found []bson.Raw
	if len(digests) > 0 {
		found, err = source.All(ctx, "local", cluster.Command("find", "oplog.rs").With(bson.M{"limit": 1, "projection": bson.M{"lsid": 1}, "filter": bson.M{
			"ts": bson.M{"$gt": since}, "lsid.uid": bson.M{"$in": digests}, "op": bson.M{"$ne": "n"},
			"ns": bson.M{"$not": bson.Regex{Pattern: `^(admin\.(?!\$cmd)|config\.|` + cluster.StateDatabase + `)`}},
		}}))
	}
	if len(found) > 0 {
		_, digest, _ := found[0].Lookup("lsid", "uid").BinaryOK()
		return names[string(digest)], nil
	}
	if cluster.Denied(err) {
		return "", nil
	}
	return "", err
}
