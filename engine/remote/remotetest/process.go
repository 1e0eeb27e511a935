// Package remotetest runs cache and execution servers on loopback, for tests
// and benchmarks: the real nginx and buildbox-casd, and a fake that exists to
// misbehave.
package remotetest

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"syscall"
	"time"
)

// A Server is a real server's process.
type Server struct {
	// URL is the address to give forge. It stays the same across restarts.
	URL     string
	addr    string
	command []string
	stop    func()
}

// freeAddr returns a loopback address that nothing listens on.
func freeAddr() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	return l.Addr().String(), nil
}

// Start starts a stopped server, and waits until it listens.
func (s *Server) Start() error {
	var output bytes.Buffer
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	s.stop = func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		<-exited
	}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		if conn, err := net.Dial("tcp", s.addr); err == nil {
			return conn.Close()
		}
		select {
		case err := <-exited:
			s.stop = nil
			return fmt.Errorf("start %s: %w\n%s", s.URL, err, &output)
		case <-time.After(10 * time.Millisecond):
		}
	}
	s.Stop()
	return fmt.Errorf("start %s: it never listened\n%s", s.URL, &output)
}

// Stop kills the server without warning, as a crash would. Its data stays.
func (s *Server) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}
