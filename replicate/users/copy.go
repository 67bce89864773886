package users

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

// TargetActions are what a copy takes on the target. Only the restore role may also write a user's document, and forceUUID stands for that.
var TargetActions = []string{"forceUUID", "createRole", "dropRole", "dropUser", "grantRole", "revokeRole", "setAuthenticationRestriction", "viewRole"}

// Summary is how the last copy went.
type Summary struct {
	// Copied counts the source's users and roles that the target has alike.
	Copied int `bson:"copied"`
	// LeftOut names the first of the others, each with the reason.
	LeftOut []string `bson:"leftOut,omitempty"`
}

// Ownership is a change to the record of what pcsm has created.
type Ownership struct{ Claimed, Released []Identity }

// Copier makes the target's users and roles the source's. It alters only those that it has created.
type Copier struct {
	Source, Target *cluster.Cluster
	Selection      selection.Selection
	// Owned is the record, which Commit changes. An account is claimed before it is created, and released after it is dropped.
	Owned  []Identity
	Commit func(context.Context, Ownership) error
	// Check precedes each change, as none can join a fenced transaction.
	Check func(context.Context) error
}

// plan is what one copy does.
type plan struct {
	drop, write []account
	// create are those of write that the target lacks, or will once the drops are done.
	create    []account
	ownership Ownership
	alike     int
	leftOut   map[Key]string
	// refused are those of which the target has refused a change, and unmade the roles that it would not create.
	refused, unmade map[Key]bool
}

// Copy can be cut short anywhere. What the target refuses for good is left out, and named.
func (c Copier) Copy(ctx context.Context) (Summary, error) {
	source, err := readSource(ctx, c.Source)
	if err != nil {
		return Summary{}, err
	}
	target, err := c.readTarget(ctx, source)
	if err != nil {
		return Summary{}, err
	}
	login, err := c.Target.Login(ctx)
	if err != nil {
		return Summary{}, err
	}
	p := c.plan(source, target, login)
	err = c.carryOut(ctx, p)
	return p.summary(), err
}

// readTarget asks for the roles by name, since the restore role cannot list them.
func (c Copier) readTarget(ctx context.Context, source accounts) (accounts, error) {
	docs, err := findAll(ctx, c.Target, "system.users")
	if err != nil {
		return nil, err
	}
	target, asked := accounts{}, map[Key]bool{}
	wanted := slices.Collect(maps.Keys(source))
	for _, owned := range c.Owned {
		wanted = append(wanted, owned.Key)
	}
	for err = target.addAll(docs); err == nil; wanted = nil {
		// The target's own users and roles lead to the others that matter.
		for _, a := range target {
			wanted = append(wanted, a.roles...)
		}
		wanted = slices.DeleteFunc(wanted, func(key Key) bool {
			known := asked[key] || !key.IsRole
			asked[key] = true
			return known
		})
		if len(wanted) == 0 {
			break
		}
		err = c.addRoles(ctx, target, wanted)
	}
	return target, err
}

func (c Copier) addRoles(ctx context.Context, target accounts, roles []Key) error {
	const rolesPerQuestion = 50 // Each answer also lists all that the role inherits.
	for some := range slices.Chunk(roles, rolesPerQuestion) {
		reply, err := c.Target.Run(ctx, "admin", cluster.Doc{{Key: "rolesInfo", Value: references(some)}}.With(bson.M{
			"showPrivileges": true, "showAuthenticationRestrictions": true,
		}))
		for _, role := range rawbson.Fields(reply.Lookup("roles").Value) {
			if builtIn, _ := bson.Raw(role.Data).Lookup("isBuiltin").BooleanOK(); err == nil && !builtIn {
				err = target.add(role.Data)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func references(roles []Key) []bson.M {
	all := []bson.M{}
	for _, role := range roles {
		all = append(all, bson.M{"role": role.Name, "db": role.DB})
	}
	return all
}

func (c Copier) plan(source, target accounts, login cluster.Login) *plan {
	p := &plan{leftOut: map[Key]string{}, refused: map[Key]bool{}, unmade: map[Key]bool{}}
	ours, needed := map[Key]bool{}, map[Key]bool{}
	for _, owned := range c.Owned {
		if there, exists := target[owned.Key]; exists && there.Identity == owned {
			ours[owned.Key] = true
		} else {
			p.ownership.Released = append(p.ownership.Released, owned)
		}
	}
	for key, there := range target {
		// To change a role changes whoever has it.
		if !key.IsRole && login.Is(key.DB, key.Name) {
			delete(ours, key)
			target.inherits(there, func(role account) bool { delete(ours, role.Key); return false })
		}
	}
	for key, there := range target {
		if !ours[key] {
			target.inherits(there, func(role account) bool { needed[role.Key] = true; return false })
		}
	}
	clashes := func(a account) bool {
		there, exists := target[a.Key]
		return exists && !ours[a.Key] && !there.sameAs(a)
	}
	wanted := accounts{}
	for _, a := range source.sorted() {
		there, exists := target[a.Key]
		switch {
		case !source.belongs(a, c.Selection):
			p.leftOut[a.Key] = "it reaches beyond the selection"
			continue
		case clashes(a):
			p.leftOut[a.Key] = "the target has another of that name, which pcsm does not alter"
		case source.inherits(a, clashes):
			p.leftOut[a.Key] = "one of its roles is another on the target"
			continue
		case exists && there.sameAs(a):
			p.alike++
		case exists && a.Key.IsRole:
			p.write = append(p.write, a)
		default:
			// A command drops a user from a router's cache too, where a write to its document would not.
			if p.write, p.create = append(p.write, a), append(p.create, a); exists {
				p.drop = append(p.drop, there)
			}
		}
		wanted[a.Key] = a
	}
	for _, there := range target.sorted() {
		if _, stays := wanted[there.Key]; stays || !ours[there.Key] {
			continue
		}
		if needed[there.Key] {
			p.leftOut[there.Key] = "it is not dropped, since one of the target's own users or roles has it"
		} else {
			p.drop = append(p.drop, there)
		}
	}
	return p
}

func (c Copier) carryOut(ctx context.Context, p *plan) error {
	alter := func(a account, db string, command cluster.Doc) error {
		if err := c.Check(ctx); err != nil || p.refused[a.Key] {
			return err
		}
		_, err := c.Target.Run(ctx, db, command.Durable())
		if err != nil && !cluster.Transient(err) && !cluster.Denied(err) {
			p.refused[a.Key], p.leftOut[a.Key], err = true, "the target refuses it: "+refusal(a, err), nil
			p.unmade[a.Key] = command[0].Key == "createRole"
		}
		return err
	}
	for _, a := range p.drop {
		verb := "dropUser"
		if a.Key.IsRole {
			verb = "dropRole"
		}
		if err := alter(a, a.Key.DB, cluster.Command(verb, a.Key.Name)); err != nil {
			return err
		}
	}
	for _, a := range p.create {
		p.ownership.Claimed = append(p.ownership.Claimed, a.Identity)
	}
	if len(p.ownership.Claimed)+len(p.ownership.Released) > 0 {
		if err := c.Commit(ctx, p.ownership); err != nil {
			return err
		}
	}
	// Roles first stand alone, so that they can inherit from each other in any order.
	for _, a := range p.write {
		command := cluster.Command("updateRole", a.Key.Name)
		if slices.ContainsFunc(p.create, a.is) {
			command = cluster.Command("createRole", a.Key.Name).With(bson.M{"privileges": bson.A{}})
		}
		if a.Key.IsRole {
			if err := alter(a, a.Key.DB, command.With(bson.M{"roles": bson.A{}})); err != nil {
				return err
			}
		}
	}
	for _, a := range p.write {
		// Only its document can give a user credentials without the password.
		db, command := "admin", cluster.Command("insert", "system.users").With(bson.M{"documents": []bson.Raw{a.stored}})
		if a.Key.IsRole {
			db, command = a.Key.DB, cluster.Command("updateRole", a.Key.Name).With(bson.M{
				"privileges": append([]cluster.Privilege{}, a.privileges...), "roles": references(a.roles),
				"authenticationRestrictions": append([]bson.Raw{}, a.restrictions...),
			})
		}
		if err := alter(a, db, command); err != nil {
			return err
		}
	}
	// The name may have been refused because someone else has just taken it.
	if refused := slices.DeleteFunc(p.ownership.Claimed, func(id Identity) bool { return !p.unmade[id.Key] }); len(refused) > 0 {
		return c.Commit(ctx, Ownership{Released: refused})
	}
	return nil
}

func (a account) is(other account) bool { return a.Key == other.Key }

// refusal withholds the server's words about a user, which may quote its document.
func refusal(a account, err error) string {
	if a.Key.IsRole {
		return err.Error()
	}
	return "its log says why"
}

func (p *plan) summary() Summary {
	const mostNamed = 100
	s := Summary{Copied: p.alike}
	for _, a := range p.write {
		if p.leftOut[a.Key] == "" {
			s.Copied++
		}
	}
	for key, reason := range p.leftOut {
		s.LeftOut = append(s.LeftOut, fmt.Sprintf("%s (%s)", key, reason))
	}
	if slices.Sort(s.LeftOut); len(s.LeftOut) > mostNamed {
		s.LeftOut = append(s.LeftOut[:mostNamed], fmt.Sprintf("and %d more", len(s.LeftOut)-mostNamed))
	}
	return s
}
