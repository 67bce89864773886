package main

import (
	"cmp"
	"time"

	"github.com/klauspost/compress/zstd"
)

// linkLimit is how long the slower link takes to carry the workload's documents alone, packed by zstd a megabyte at a
// time, over up to 64 connections. It is zero without a limited link, and for writes other than inserts.
func (s *stage) linkLimit() time.Duration {
	const connections, messageBytes = 64, 1 << 20
	count, slowest := cmp.Or(s.backlog.count, s.data.documents), 0
	for _, rate := range []int{s.sourceLink.Rate, s.targetLink.Rate, connections * s.sourceLink.RatePerConnection, connections * s.targetLink.RatePerConnection} {
		if rate > 0 {
			slowest = min(rate, cmp.Or(slowest, rate))
		}
	}
	if slowest == 0 || s.backlog.count > 0 && s.data.documents > 0 {
		return 0
	}
	var message []byte
	sampled := 0
	for ; len(message) < messageBytes; sampled++ {
		message = append(message, s.data.document(sampled, 0)...)
	}
	packed := float64(len(zstd.EncodeTo(nil, message))) * float64(count) / float64(sampled)
	return time.Duration(packed / float64(slowest) * float64(time.Second))
}
