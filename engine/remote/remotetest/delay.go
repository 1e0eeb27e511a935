package remotetest

import (
	"net"
	"time"
)

// Delayed starts a proxy to s that adds latency to every round trip, and to
// setting up each connection, without limiting bandwidth.
func (s *Server) Delayed(latency time.Duration) (url string, stop func(), err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				time.Sleep(latency)
				server, err := net.Dial("tcp", s.addr)
				if err != nil {
					client.Close()
					return
				}
				go relay(server, client, latency/2)
				relay(client, server, latency/2)
			}()
		}
	}()
	return s.URL[:len(s.URL)-len(s.addr)] + l.Addr().String(), func() { l.Close() }, nil
}

// relay copies src to dst, holding each piece back for delay.
func relay(dst, src net.Conn, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1024)
	go func() {
		defer close(pieces)
		buf := make([]byte, 32<<10)
		for {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			pieces <- piece{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
		}
	}()
	defer dst.Close()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		if _, err := dst.Write(p.data); err != nil {
			src.Close()
		}
	}
}
