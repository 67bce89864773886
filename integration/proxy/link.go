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
	// queueTime is how much may wait for the link, as in a router. It also keeps the link busy while this process is not scheduled.
	queueTime = 30 * time.Millisecond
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
	return rate.NewLimiter(rate.Limit(bytesPerSecond), packetBytes)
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
		l.pump(client, server, up, &l.Sent)
	})
	l.pump(server, client, down, &l.Received)
}

type packet struct {
	data []byte
	due  time.Time
}

// pump carries one direction of a connection until its sender has closed it.
func (l *Link) pump(from, to net.Conn, shared *rate.Limiter, carried *atomic.Int64) {
	packets := make(chan packet, packetsUnderWay)
	l.pumps.Go(func() {
		defer close(packets)
		own, buffer := limiter(l.shape.RatePerConnection), make([]byte, unlimitedPacketBytes)
		if l.shape.Rate+l.shape.RatePerConnection > 0 {
			buffer = buffer[:packetBytes]
		}
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			now := time.Now()
			queued := max(own.ReserveN(now, n).DelayFrom(now), shared.ReserveN(now, n).DelayFrom(now))
			carried.Add(int64(n))
			packets <- packet{append([]byte(nil), buffer[:n]...), now.Add(queued + l.shape.RoundTrip/2)}
			time.Sleep(queued - queueTime)
		}
	})
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
}
