package cluster

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Roles names the built-in roles that are enough on a side.
func Roles(side string) string {
	if side == "source" {
		return "readAnyDatabase and backup"
	}
	return "readWriteAnyDatabase and dbAdminAnyDatabase, with clusterManager on a sharded cluster; on Atlas, atlasAdmin"
}

// The actions that a write block takes: to set or lift it, and to write through it.
const (
	SetBlockAction    = "setUserWriteBlockMode"
	BypassBlockAction = "bypassWriteBlockingMode"
)

// NeededActions are what pcsm does on the cluster if that is a side.
func (i Info) NeededActions(side string) []string {
	if side == "source" {
		return []string{"changeStream", "collStats", "find", "listCollections", "listDatabases", "listIndexes"}
	}
	actions := []string{
		"bypassDocumentValidation", "collMod", "createCollection", "createIndex", "dropCollection", "dropIndex", "find",
		"insert", "listCollections", "listDatabases", "listIndexes", "remove", "renameCollectionSameDB", "update",
	}
	if i.Sharded {
		actions = append(actions, "enableSharding", "moveChunk", "splitChunk")
	}
	return actions
}

// Login is who pcsm is on a cluster. It has no user where there is no authentication.
type Login struct {
	Users []struct {
		Name string `bson:"user"`
		DB   string `bson:"db"`
	} `bson:"authenticatedUsers"`
	Privileges []Privilege `bson:"authenticatedUserPrivileges"`
}

// Privilege is some actions on a resource.
type Privilege struct {
	Resource bson.Raw `bson:"resource"`
	Actions  []string `bson:"actions"`
}

// Allows says that it has the action.
func (p Privilege) Allows(action string) bool {
	return slices.Contains(p.Actions, action) || slices.Contains(p.Actions, "anyAction")
}

// Login asks the cluster.
func (c *Cluster) Login(ctx context.Context) (Login, error) {
	var status struct {
		Login Login `bson:"authInfo"`
	}
	reply, err := c.Run(ctx, "admin", Command("connectionStatus", 1).With(bson.M{"showPrivileges": true}))
	if err == nil {
		err = bson.Unmarshal(reply, &status)
	}
	return status.Login, err
}

// Lacks returns those of the actions that the user has on no resource at all.
func (l Login) Lacks(actions ...string) []string {
	return slices.DeleteFunc(slices.Clone(actions), func(action string) bool {
		return len(l.Users) == 0 || slices.ContainsFunc(l.Privileges, func(p Privilege) bool { return p.Allows(action) })
	})
}

// Is says that pcsm is logged in as that user.
func (l Login) Is(db, name string) bool {
	return len(l.Users) > 0 && l.Users[0].DB == db && l.Users[0].Name == name
}
