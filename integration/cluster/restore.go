package cluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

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
	err := server.whileStandalone(ctx, func() error {
		defer time.Sleep(time.Second) // In a real restore, every client has time to see the standalone.
		return server.Client.Database("local").Drop(ctx)
	})
	if err == nil {
		err = c.initiate(ctx, set)
	}
	return errors.Join(err, c.Reconnect())
}

// Reconnect replaces Client. A driver forgets for good the only member of a set that it has seen as a standalone.
func (c *Cluster) Reconnect() (err error) {
	disconnect(c.Client)
	c.Client, err = connect(c.URI())
	return err
}

// Inherit gives a replica set of one member what only an older server could make.
// The commands go into its oplog, from where recovery applies them unchecked.
func (r *ReplicaSet) Inherit(ctx context.Context, database string, collection bson.Binary, commands ...bson.D) error {
	server := r.Members[0]
	err := server.whileStandalone(ctx, func() error {
		oplog := server.Client.Database("local").Collection("oplog.rs")
		var last struct {
			TS bson.Timestamp
			T  int64
		}
		err := oplog.FindOne(ctx, bson.M{}, options.FindOne().SetSort(bson.M{"$natural": -1})).Decode(&last)
		for _, command := range commands {
			last.TS.I++
			_, failure := oplog.InsertOne(ctx, bson.M{
				"op": "c", "ns": database + ".$cmd", "ui": collection, "o": command, "ts": last.TS, "t": last.T, "v": int64(2), "wall": time.Now(),
			})
			err = errors.Join(err, failure)
		}
		return err
	})
	if err != nil {
		return err
	}
	return server.StepUp(ctx)
}

func (s *Server) whileStandalone(ctx context.Context, work func() error) error {
	asMember := s.args
	standalone := slices.DeleteFunc(slices.Clone(asMember), func(arg string) bool { return arg == "--shardsvr" })
	at := slices.Index(standalone, "--replSet")
	restartWith := func(args []string) error {
		if err := s.Shutdown(ctx); err != nil {
			return err
		}
		s.args = args
		if err := s.Restart(ctx); err != nil {
			return err
		}
		return process.Poll(ctx, func() error { return s.Client.Ping(ctx, nil) })
	}
	if err := restartWith(slices.Delete(standalone, at, at+2)); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return restartWith(asMember)
}
