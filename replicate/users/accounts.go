// Package users reads users and custom roles, and copies them. No error or result of it holds a credential.
package users

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

// Key names a user or a role.
type Key struct {
	IsRole bool   `bson:"isRole"`
	DB     string `bson:"db"`
	Name   string `bson:"name"`
}

func (k Key) String() string {
	if k.IsRole {
		return "role " + k.Name + "@" + k.DB
	}
	return "user " + k.Name + "@" + k.DB
}

// Identity tells a user from a later one of the same name. A role has only its name.
type Identity struct {
	Key    Key    `bson:"_id"`
	UserID string `bson:"userId"`
}

// account is a user or a role.
type account struct {
	Identity
	// stored is its document in admin.
	stored     bson.Raw
	roles      []Key
	privileges []cluster.Privilege
	// restrictions are its own, without those that it inherits.
	restrictions []bson.Raw
}

// accounts are all that a cluster has.
type accounts map[Key]account

func (a accounts) add(doc bson.Raw) error {
	var fields struct {
		User, Role, DB string
		UserID         bson.Binary `bson:"userId"`
		Roles          []struct{ Role, DB string }
		Privileges     []cluster.Privilege
		Restrictions   []bson.RawValue `bson:"authenticationRestrictions"`
	}
	if bson.Unmarshal(doc, &fields) != nil {
		return fmt.Errorf("the user or role %s is of an unknown form", doc.Lookup("_id"))
	}
	found := account{stored: doc, privileges: fields.Privileges}
	found.Key, found.UserID = Key{IsRole: fields.Role != "", DB: fields.DB, Name: fields.User + fields.Role}, fmt.Sprintf("%x", fields.UserID.Data)
	for _, role := range fields.Roles {
		found.roles = append(found.roles, Key{IsRole: true, DB: role.DB, Name: role.Role})
	}
	for _, restriction := range fields.Restrictions {
		if restriction.Type != bson.TypeArray {
			found.restrictions = append(found.restrictions, restriction.Value)
			continue
		}
		for _, inner := range rawbson.Fields(restriction.Value) { // rolesInfo nests them.
			found.restrictions = append(found.restrictions, inner.Data)
		}
	}
	a[found.Key] = found
	return nil
}

func (a accounts) addAll(docs ...[]bson.Raw) error {
	for _, doc := range slices.Concat(docs...) {
		if err := a.add(doc); err != nil {
			return err
		}
	}
	return nil
}

// sorted has the roles first.
func (a accounts) sorted() []account {
	return slices.SortedFunc(maps.Values(a), func(x, y account) int { return strings.Compare(x.Key.String(), y.Key.String()) })
}

func findAll(ctx context.Context, side *cluster.Cluster, collection string) ([]bson.Raw, error) {
	return side.All(ctx, "admin", cluster.Command("find", collection).With(bson.M{"readConcern": bson.M{"level": "majority"}}))
}

// readSource takes the backup role.
func readSource(ctx context.Context, source *cluster.Cluster) (accounts, error) {
	var users, roles []bson.Raw
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { users, err = findAll(ctx, source, "system.users"); return err })
	group.Go(func() (err error) { roles, err = findAll(ctx, source, "system.roles"); return err })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := accounts{}
	return all, all.addAll(users, roles)
}

// inherits says that a test holds for one of the roles that an account has, directly or not. Built-in ones have only their names.
func (a accounts) inherits(from account, test func(account) bool) bool {
	seen := map[Key]bool{}
	for todo := slices.Clone(from.roles); len(todo) > 0; todo = todo[1:] {
		role := a[todo[0]]
		if role.Key = todo[0]; seen[role.Key] {
			continue
		}
		if seen[role.Key] = true; test(role) {
			return true
		}
		todo = append(todo, role.roles...)
	}
	return false
}

// belongs says that an account goes with a selection. Of a partial one, that is those of its databases,
// and those in admin or $external that reach nothing else.
func (a accounts) belongs(candidate account, selected selection.Selection) bool {
	if db := candidate.Key.DB; selected.IsAll() {
		return true
	} else if db != "admin" && db != "$external" {
		return selected.Reaches(db)
	}
	reachesBeyond := func(role account) bool {
		if role.stored == nil {
			return !selected.Reaches(role.Key.DB)
		}
		return slices.ContainsFunc(role.privileges, func(p cluster.Privilege) bool {
			db, _ := p.Resource.Lookup("db").StringValueOK()
			return db == "" || !selected.Reaches(db)
		})
	}
	return !reachesBeyond(candidate) && !a.inherits(candidate, reachesBeyond)
}

// sameAs goes by what an account may do and how it logs in, in whatever order a server lists that.
func (a account) sameAs(other account) bool {
	terms := func(of account) (all []string) {
		for _, role := range of.roles {
			all = append(all, role.String())
		}
		for _, privilege := range of.privileges {
			for _, action := range privilege.Actions {
				all = append(all, action+" on "+string(privilege.Resource))
			}
		}
		for _, restriction := range of.restrictions {
			all = append(all, "only "+string(restriction))
		}
		for _, field := range []string{"credentials", "customData"} {
			all = append(all, field+string(of.stored.Lookup(field).Value))
		}
		slices.Sort(all)
		return slices.Compact(all)
	}
	return slices.Equal(terms(a), terms(other))
}
