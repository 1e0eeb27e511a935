package remotetest

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed buildbox.sh
var buildboxScript string

// Buildbox starts buildbox-casd as a cache and execution server, with its data
// in dir. The first call on a machine unpacks it from Debian unstable into the
// user's cache folder; that tree's tools are the worker's tools.
func Buildbox(dir string) (*Server, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(cache, "forge-test", "buildbox")
	if out, err := exec.Command("sh", "-c", buildboxScript, "sh", "install", root).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("install buildbox: %w\n%s", err, out)
	}
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	command := []string{"unshare", "--mount", "--pid", "--kill-child"}
	if os.Geteuid() != 0 {
		command = append(command, "--map-root-user")
	}
	command = append(command, "sh", "-c", buildboxScript, "sh", "serve", root, dir, addr)
	s := &Server{URL: "grpc://" + addr, addr: addr, command: command}
	return s, s.Start()
}
