package cli

import (
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"forge/engine/command"
	"forge/engine/fetch"
	"forge/engine/remote"
	"forge/engine/remote/reapi"
	"forge/engine/sandbox"
	"forge/engine/session"
	"forge/engine/workspace"
)

// remoteFlags name the servers and say how to reach them.
type remoteFlags struct {
	cache, exec              string
	readOnly                 bool
	headers, trust, platform []string
	ca, cert, key            string
	timeout                  time.Duration
	jobs                     int
	mirrors                  []string
}

func (f *remoteFlags) register(set *pflag.FlagSet) {
	set.StringArrayVar(&f.mirrors, "mirror", nil, "resolve mirror://NAME to a URL, given as `NAME=URL`; may be repeated")
	set.StringVar(&f.cache, "remote-cache", "", "share results through the cache at `URL`: http, https, grpc or grpcs")
	set.StringVar(&f.exec, "remote-exec", "", "run commands on the Remote Execution API server at `URL`: grpc or grpcs")
	set.BoolVar(&f.readOnly, "remote-read-only", false, "take results from the remote cache, and upload none")
	set.StringArrayVar(&f.platform, "remote-platform", nil, "ask for workers with the property `NAME=VALUE`; may be repeated")
	set.IntVar(&f.jobs, "remote-jobs", 64, "have up to `N` commands with the workers at once")
	set.StringArrayVar(&f.headers, "remote-header", nil, "send the header `NAME=VALUE` to the servers; may be repeated")
	set.StringVar(&f.ca, "remote-ca", "", "also trust the certificate authorities in the PEM `FILE`")
	set.StringVar(&f.cert, "remote-cert", "", "present the client certificate in the PEM `FILE`")
	set.StringVar(&f.key, "remote-key", "", "the client certificate's key, as a PEM `FILE`")
	set.StringArrayVar(&f.trust, "remote-trust", nil, "let a workspace's "+workspace.ConfigFile+" send your credentials to `SCHEME://HOST[:PORT]`; may be repeated")
	set.DurationVar(&f.timeout, "remote-timeout", 10*time.Second, "give up on a request that makes no progress for this `TIME`")
}

// remoteOptions completes o with the servers and mirrors.
func (a *app) remoteOptions(o *session.Options) (err error) {
	f := &a.flags.remote
	if f.jobs < 1 || f.timeout <= 0 {
		return usagef("--remote-jobs and --remote-timeout must be positive")
	}
	o.Remote = session.Remote{ReadOnly: f.readOnly, Jobs: f.jobs}
	if o.Remote.Platform, err = remote.ParsePlatform(f.platform); err != nil {
		return usagef("--remote-platform: %w", err)
	}
	cache, exec := a.server(&o.Remote, "remote-cache", f.cache), a.server(&o.Remote, "remote-exec", f.exec)
	if !a.flags.offline {
		o.Remote.Cache, o.Remote.Exec = cache, exec
	}
	o.Settings.Platform = o.Remote.Workers()

	mirrors := map[string][]string{}
	for _, mirror := range f.mirrors {
		name, address, ok := strings.Cut(mirror, "=")
		if !ok || strings.Contains(name, "/") {
			return usagef("--mirror: write it as NAME=URL")
		}
		mirrors[name] = append(mirrors[name], address)
	}
	o.Fetch.Mirror = func(name string) ([]string, error) { return mirrors[name], nil }
	return nil
}

// server returns the options for the server that a flag names. One that only the workspace's own file chose is a
// stranger: whoever wrote the file must not get the user's credentials, or a say in other workspaces' builds.
func (a *app) server(r *session.Remote, flag, address string) reapi.Options {
	f := &a.flags.remote
	o := reapi.Options{URL: address, CA: f.ca, Timeout: f.timeout}
	if address == "" {
		return o
	}
	if a.config.fromWorkspace[flag] && !slices.ContainsFunc(f.trust, func(trusted string) bool { return origin(trusted) == origin(address) }) {
		r.Scope += fetch.Redact(address) + " "
		o.LoginHint = "only " + workspace.ConfigFile + " names this server, so it gets none of your credentials until you pass --remote-trust=" + origin(address)
		return o
	}
	o.Headers, o.Netrc, o.Cert, o.Key = f.headers, true, f.cert, f.key
	return o
}

// origin returns SCHEME://HOST[:PORT]. An address that does not parse is refused later.
func origin(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + strings.ToLower(u.Host)
}

// shippedCommand is what a worker runs for a command with a root.
func (a *app) shippedCommand() *cobra.Command {
	return &cobra.Command{
		Use: command.ShippedCommand, Hidden: true, Args: cobra.NoArgs,
		// The worker's own configuration has no say.
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			a.started, a.flags.cacheDir = true, "cache"
			a.root, err = syscall.Getwd()
			return err
		},
		RunE: func(*cobra.Command, []string) error {
			err := a.withSession(func(ctx context.Context, s *session.Session) error {
				services, err := s.Services(ctx)
				if err != nil {
					return err
				}
				return command.RunShipped(ctx, services, os.Stdout)
			})
			err = errors.Join(err, sandbox.RemoveAll(a.flags.cacheDir))
			if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && exit.Timeout == 0 && exit.Status.Exited() {
				os.Exit(exit.Status.ExitStatus())
			}
			return err
		},
	}
}
