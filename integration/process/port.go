package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// These lie below the ports that kernels give to outgoing connections, and below MongoDB's default.
const (
	firstPort = 12000
	lastPort  = 27000
)

// Port is a free TCP port on loopback. No other Port, in any process, has its
// number until Release, so a server can be stopped and find its port again.
type Port struct {
	Number int
	claim  net.PacketConn
}

// ReservePort claims a TCP port by holding the UDP port of the same number.
func ReservePort() (Port, error) {
	for range 100 {
		port := Port{Number: firstPort + rand.IntN(lastPort-firstPort)}
		var err error
		if port.claim, err = net.ListenPacket("udp", port.Address()); err != nil {
			continue
		}
		if listener, err := net.Listen("tcp", port.Address()); err == nil {
			return port, listener.Close()
		}
		port.Release()
	}
	return Port{}, errors.New("found no free port on loopback")
}

// Address is host:port.
func (p Port) Address() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.Number)) }

// Release gives up the claim.
func (p Port) Release() { _ = p.claim.Close() }
