package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/process"
)

// Server is one mongod or mongos.
type Server struct {
	// Process is the latest run of the server.
	*process.Process
	// Client is connected to this server alone, with every privilege.
	Client *mongo.Client

	port       process.Port
	dir        string
	program    string
	args       []string
	failpoints sync.Map // of names to *Failpoint
}

func (c *Cluster) startMongod(ctx context.Context, args ...string) (*Server, error) {
	args = slices.Concat(args, c.options.MongodArgs, []string{"--dbpath", "."})
	if c.options.CacheGB != ServersCache {
		args = append(args, "--wiredTigerCacheSizeGB", fmt.Sprint(cmp.Or(c.options.CacheGB, 0.25)))
	}
	return c.startServer(ctx, c.mongod, args)
}

func (c *Cluster) startServer(ctx context.Context, program string, args []string) (*Server, error) {
	port, err := process.ReservePort()
	if err != nil {
		return nil, err
	}
	number := strconv.Itoa(port.Number)
	s := &Server{port: port, dir: filepath.Join(c.dir, number), program: program}
	s.args = slices.Concat(args, c.securityArgs(), []string{
		"--port", number, "--bind_ip", "127.0.0.1", "--nounixsocket",
		"--setParameter", "enableTestCommands=1",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	})
	c.mutex.Lock()
	c.servers = append(c.servers, s)
	c.mutex.Unlock()

	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	if err := s.Restart(ctx); err != nil {
		return nil, err
	}
	s.Client, err = connect(c.uri(c.internalUser(), s.Address(), "directConnection=true", "authSource=admin"))
	return s, err
}

// Address is host:port.
func (s *Server) Address() string { return s.port.Address() }

// DataDir is the server's dbpath.
func (s *Server) DataDir() string { return s.dir }

// LogFile is the path of the server's log.
func (s *Server) LogFile() string { return filepath.Join(s.dir, "server.log") }

// Restart starts the server on its old port and data, after a kill if it is
// still running. It returns when the server listens.
func (s *Server) Restart(ctx context.Context) error {
	if s.Process != nil {
		s.Kill()
	}
	log, err := os.OpenFile(s.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.program, s.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	if s.Process, err = process.Start(cmd); err != nil {
		return err
	}
	if err := s.AwaitListening(ctx, s.port); err != nil {
		text, _ := os.ReadFile(s.LogFile())
		return fmt.Errorf("%w; its log ends:\n%s", err, text[max(0, len(text)-4000):])
	}
	return nil
}

// Shutdown stops the server cleanly.
func (s *Server) Shutdown(ctx context.Context) error {
	if err := s.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-s.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Admin runs a command on the server's admin database.
func (s *Server) Admin(ctx context.Context, command bson.D) (bson.Raw, error) {
	reply, err := s.Client.Database("admin").RunCommand(ctx, command).Raw()
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", command[0].Key, s.Address(), err)
	}
	return reply, nil
}

func (s *Server) close() {
	disconnect(s.Client)
	if s.Process != nil {
		s.Kill()
	}
	s.port.Release()
}

func addresses(servers []*Server) string {
	list := make([]string, len(servers))
	for i, server := range servers {
		list[i] = server.Address()
	}
	return strings.Join(list, ",")
}
