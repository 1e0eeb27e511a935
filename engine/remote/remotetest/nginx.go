package remotetest

import (
	"fmt"
	"os"
	"path/filepath"
)

// nginxConfig holds the server block that the documentation recommends.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 768; }
http {
    access_log access.log;
    sendfile on;
    client_body_temp_path tmp;
    proxy_temp_path tmp;
    fastcgi_temp_path tmp;
    uwsgi_temp_path tmp;
    scgi_temp_path tmp;
    server {
        listen %s;
        root data;
        dav_methods PUT;
        create_full_put_path on;
        client_max_body_size 0;
    }
}
`

// Nginx starts the machine's nginx as a WebDAV store. Records and blobs are
// files under dir/data, and requests are logged to dir/access.log.
func Nginx(dir string) (*Server, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(dir, "data"), 0o755); err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, nginxConfig, addr), 0o644); err != nil {
		return nil, err
	}
	s := &Server{URL: "http://" + addr, addr: addr, command: []string{"/usr/sbin/nginx", "-p", dir, "-c", config, "-e", "error.log"}}
	return s, s.Start()
}
