package proxy

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"pcsm/integration/process"
)

const (
	// A limited link carries packetBytes at a time, so that its connections take turns.
	packetBytes, unlimitedPacketBytes = 8 << 10, 64 << 10
	packetsUnderWay                   = 1024
	// burstTime makes up for a sleep that ends late.
	burstTime = 10 * time.Millisecond
)

// Shape is what a link does to its traffic. A rate is in bytes a second in each direction, or zero for no limit.
type Shape struct {
	RoundTrip time.Duration
	// Rate is shared by all connections.
	Rate, RatePerConnection int
}

// Link is a working network of some shape, in front of one server. A Proxy cannot share a rate among its connections.
type Link struct {
	// Sent counts the bytes on the way to the server, and Received those on the way back.
	Sent, Received atomic.Int64

	shape    Shape
	port     process.Port
	listener net.Listener
	close    context.CancelFunc
	pumps    sync.WaitGroup
}

// StartLink listens on a free port, and forwards to the server at host:port.
func StartLink(server string, shape Shape) (*Link, error) {
	port, err := process.ReservePort()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Link{shape: shape, port: port, close: cancel}
	if l.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", port.Address()); err != nil {
		cancel()
		port.Release()
		return nil, err
	}
	up, down := limiter(shape.Rate), limiter(shape.Rate)
	l.pumps.Go(func() {
		for {
			client, err := l.listener.Accept()
			if err != nil {
				return
			}
			l.pumps.Go(func() { l.serve(ctx, client, server, up, down) })
		}
	})
	return l, nil
}

func limiter(bytesPerSecond int) *rate.Limiter {
	if bytesPerSecond == 0 {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), max(packetBytes, int(float64(bytesPerSecond)*burstTime.Seconds())))
}

// Address is host:port.
func (l *Link) Address() string { return l.port.Address() }

// URI is as for a Proxy.
func (l *Link) URI(extra ...string) string { return directURI(l.port, extra) }

// Close ends the link and its connections.
func (l *Link) Close() {
	l.close()
	_ = l.listener.Close()
	l.pumps.Wait()
	l.port.Release()
}

func (l *Link) serve(ctx context.Context, client net.Conn, address string, up, down *rate.Limiter) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	l.pumps.Go(func() {
		defer hangUp()
		l.pump(ctx, client, server, up, &l.Sent)
	})
	l.pump(ctx, server, client, down, &l.Received)
}

type packet struct {
	data []byte
	due  time.Time
}

// pump carries one direction of a connection until its sender has closed it.
func (l *Link) pump(ctx context.Context, from, to net.Conn, shared *rate.Limiter, carried *atomic.Int64) {
	packets := make(chan packet, packetsUnderWay)
	l.pumps.Go(func() {
		defer close(packets)
		own, buffer := limiter(l.shape.RatePerConnection), make([]byte, unlimitedPacketBytes)
		if l.shape.Rate+l.shape.RatePerConnection > 0 {
			buffer = buffer[:packetBytes]
		}
		for {
			n, err := from.Read(buffer)
			if err != nil || own.WaitN(ctx, n) != nil || shared.WaitN(ctx, n) != nil {
				return
			}
			carried.Add(int64(n))
			packets <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(l.shape.RoundTrip / 2)}
		}
	})
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
}
