package cluster

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/mnet"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/xoptions"
)

// wire is the driver's own deployment, with a switch for compression. The driver fixes that when a client is made,
// before anything is known of the link. A server compresses its reply just if the request was compressed.
type wire struct {
	*topology.Topology
	// chosen says that the URI names its own compressors, which are then always used.
	chosen     bool
	compresses atomic.Bool
	// narrow says that a connection is so slow that a thorough encoder keeps up with it.
	narrow atomic.Bool
	// bypasses says that commands ask to pass a write block.
	bypasses atomic.Bool
}

// newWire makes itself the deployment of opts.
func newWire(opts *options.ClientOptions) (*wire, error) {
	w := &wire{chosen: len(opts.Compressors) > 0}
	if !w.chosen {
		opts.SetCompressors([]string{"zstd", "snappy"})
	}
	config, err := topology.NewConfig(opts, nil)
	if err == nil {
		w.Topology, err = topology.New(config)
	}
	return w, errors.Join(err, xoptions.SetInternalClientOptions(opts, "deployment", w))
}

func (w *wire) SelectServer(ctx context.Context, selector description.ServerSelector) (driver.Server, error) {
	server, err := w.Topology.SelectServer(ctx, selector)
	if selected, ok := server.(*topology.SelectedServer); ok {
		return wireServer{selected, w}, nil
	}
	return server, err
}

type wireServer struct {
	*topology.SelectedServer
	wire *wire
}

func (s wireServer) Connection(ctx context.Context) (*mnet.Connection, error) {
	connection, err := s.SelectedServer.Connection(ctx)
	switch {
	case err != nil:
		return nil, err
	case s.wire.chosen:
	case !s.wire.compresses.Load():
		connection.Compressor = nil
	case slices.Contains(connection.Description().Compression, "zstd"):
		connection.Compressor = zstdCompressor{narrow: s.wire.narrow.Load()}
	}
	if s.wire.bypasses.Load() {
		connection.Compressor = bypass{connection.Compressor}
	}
	return connection, nil
}

// zstdCompressor stands in for the driver's, which keeps 16 MB for each of the machine's cores, and copies each message twice.
type zstdCompressor struct{ narrow bool }

// thoroughFrom is the size from which the thorough encoder saves a tenth, at a third of the speed.
const thoroughFrom = 1 << 20

var quickEncoder, thoroughEncoder = zstdEncoder(zstd.SpeedDefault, 1<<20, 8), zstdEncoder(zstd.SpeedBetterCompression, 2<<20, 2)

func zstdEncoder(level zstd.EncoderLevel, windowBytes, mostAtOnce int) func() (*zstd.Encoder, error) {
	return sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithWindowSize(windowBytes), zstd.WithEncoderConcurrency(min(mostAtOnce, runtime.GOMAXPROCS(0))))
	})
}

func (z zstdCompressor) CompressWireMessage(message, dst []byte) ([]byte, error) {
	chosen := quickEncoder
	if z.narrow && len(message) >= thoroughFrom {
		chosen = thoroughEncoder
	}
	encoder, err := chosen()
	_, request, responseTo, opcode, body, ok := wiremessage.ReadHeader(message)
	if err != nil || !ok {
		return nil, errors.Join(errors.New("cannot compress a command"), err)
	}
	start, dst := wiremessage.AppendHeaderStart(dst, request, responseTo, wiremessage.OpCompressed)
	dst = wiremessage.AppendCompressedOriginalOpCode(dst, opcode)
	dst = wiremessage.AppendCompressedUncompressedSize(dst, int32(len(body)))
	dst = encoder.EncodeAll(body, wiremessage.AppendCompressedCompressorID(dst, wiremessage.CompressorZstd))
	return bsoncore.UpdateLength(dst, start, int32(len(dst[start:]))), nil
}
