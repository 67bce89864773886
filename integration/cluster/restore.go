package cluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/process"
)

// Backup copies the files of a replica set of one member into an empty folder, as a snapshot of its disk would.
func (r *ReplicaSet) Backup(ctx context.Context, dir string) error {
	server := r.Members[0]
	if _, err := server.Admin(ctx, bson.D{{Key: "fsync", Value: 1}, {Key: "lock", Value: true}}); err != nil {
		return err
	}
	copied := os.CopyFS(dir, os.DirFS(server.dir))
	_, err := server.Admin(ctx, bson.D{{Key: "fsyncUnlock", Value: 1}})
	return errors.Join(copied, err)
}

// Restore starts a replica set of one member again from a Backup, with the oplog that it had then.
func (r *ReplicaSet) Restore(ctx context.Context, dir string) error {
	server := r.Members[0]
	server.Kill()
	if err := errors.Join(os.RemoveAll(server.dir), os.CopyFS(server.dir, os.DirFS(dir))); err != nil {
		return err
	}
	if err := server.Restart(ctx); err != nil {
		return err
	}
	return server.StepUp(ctx)
}

// InitiateAgain follows MongoDB's procedure for a restore, on one of the cluster's replica sets of one member:
// it starts the member standalone, drops the database local, and initiates a set of the same name.
func (c *Cluster) InitiateAgain(ctx context.Context, set *ReplicaSet) error {
	server := set.Members[0]
	asMember := server.args
	standalone := slices.DeleteFunc(slices.Clone(asMember), func(arg string) bool { return arg == "--shardsvr" })
	at := slices.Index(standalone, "--replSet")
	restartWith := func(args []string) error {
		if err := server.Shutdown(ctx); err != nil {
			return err
		}
		server.args = args
		if err := server.Restart(ctx); err != nil {
			return err
		}
		return process.Poll(ctx, func() error { return server.Client.Ping(ctx, nil) })
	}
	if err := restartWith(slices.Delete(standalone, at, at+2)); err != nil {
		return err
	}
	if err := server.Client.Database("local").Drop(ctx); err != nil {
		return err
	}
	time.Sleep(time.Second) // In a real restore, every client has time to see the standalone.
	if err := restartWith(asMember); err != nil {
		return err
	}
	return c.initiate(ctx, set)
}
