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
	return "readWriteAnyDatabase and dbAdminAnyDatabase, with clusterManager on a sharded cluster"
}

var neededActions = map[string][]string{
	"source": {"changeStream", "collStats", "find", "listCollections", "listDatabases", "listIndexes"},
	"target": {
		"bypassDocumentValidation", "collMod", "createCollection", "createIndex", "dropCollection", "dropIndex", "find",
		"insert", "listCollections", "listDatabases", "listIndexes", "remove", "renameCollectionSameDB", "update",
	},
}

// MissingPrivileges lists the actions that pcsm needs and that the user has on no resource at all.
func (c *Cluster) MissingPrivileges(ctx context.Context) ([]string, error) {
	reply, err := c.Run(ctx, "admin", Command("connectionStatus", 1).With(bson.M{"showPrivileges": true}))
	if err != nil {
		return nil, err
	}
	var status struct {
		AuthInfo struct {
			Users      []bson.Raw `bson:"authenticatedUsers"`
			Privileges []struct {
				Actions []string `bson:"actions"`
			} `bson:"authenticatedUserPrivileges"`
		} `bson:"authInfo"`
	}
	if err := bson.Unmarshal(reply, &status); err != nil || len(status.AuthInfo.Users) == 0 {
		return nil, err
	}
	missing := slices.Clone(neededActions[c.Side])
	if c.Side == "target" && c.Info().Sharded {
		missing = append(missing, "enableSharding", "moveChunk", "splitChunk")
	}
	for _, privilege := range status.AuthInfo.Privileges {
		missing = slices.DeleteFunc(missing, func(action string) bool {
			return slices.Contains(privilege.Actions, action) || slices.Contains(privilege.Actions, "anyAction")
		})
	}
	return missing, nil
}
