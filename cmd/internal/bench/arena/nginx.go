package arena

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// nginxConfig is the usual set-up for streaming. One process spends the least CPU,
// and bodies stay in memory.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr warn;
events { worker_connections 32768; }
http {
	access_log off;
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	client_body_buffer_size 1m;
	keepalive_requests 1000000;
	upstream engines {
		least_conn;
		%s
		keepalive 256;
		keepalive_requests 1000000;
	}
	server {
		listen %s:%s backlog=4096%s;
		location = /workers { return 200 '{}'; }
		location / {
			proxy_pass http://engines;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_buffering off;
		}
	}
}
`

// deployNginx leaves its files in place until ctx ends. Without a keyPair it serves plain HTTP.
func deployNginx(ctx context.Context, program, keyPair string, engineURLs []string) (deployment, error) {
	ports, err := freePorts(1)
	if err != nil {
		return deployment{}, err
	}
	dir, err := os.MkdirTemp("", "flotilla-nginx")
	if err != nil {
		return deployment{}, err
	}
	context.AfterFunc(ctx, func() { _ = os.RemoveAll(dir) })
	var servers strings.Builder
	for _, url := range engineURLs {
		fmt.Fprintf(&servers, "server %s; ", strings.TrimPrefix(url, "http://"))
	}
	var secure string
	if keyPair != "" {
		secure = fmt.Sprintf(" ssl http2; ssl_protocols TLSv1.3; ssl_certificate %q; ssl_certificate_key %[1]q", keyPair)
	}
	config := filepath.Join(dir, "nginx.conf")
	command := []string{program, "-e", "stderr", "-p", dir, "-c", config}
	return deployment{commands: [][]string{command}, api: localURL(ports[0]), workerList: localURL(ports[0]) + "/workers"},
		os.WriteFile(config, fmt.Appendf(nil, nginxConfig, &servers, loopback, ports[0], secure), 0o600)
}
