package reapi

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"

	"forge/engine/fetch"
)

// Options say how to reach a server.
type Options struct {
	// URL is http(s)://host[:port][/prefix] or grpc(s)://host[:port][/instance].
	URL string
	// Headers are NAME=VALUE pairs sent with every request.
	Headers []string
	// Netrc allows the user's netrc file to supply a login, where neither the
	// URL nor a header holds one.
	Netrc bool
	// LoginHint is added to the error for a request that the server does not authorise.
	LoginHint string
	// CA, Cert and Key name PEM files. CA adds to the system's authorities.
	CA, Cert, Key string
	// Timeout is how long a request may go without progress.
	Timeout time.Duration
	// Patience is how long a failing request is tried again.
	Patience time.Duration
}

// A server is a checked address with the means to authenticate to it.
type server struct {
	url       *url.URL // without user and password
	header    http.Header
	tls       *tls.Config // nil for a plain connection
	secrets   []string
	loginHint string
}

func newServer(o Options) (*server, error) {
	// No error here repeats the address or a header's value: both may hold a secret.
	u, err := url.Parse(o.URL)
	if err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "grpc", "grpcs"}, u.Scheme) {
		return nil, errors.New("want an address such as https://host/path or grpcs://host:port/instance (http and grpc are the forms without TLS)")
	}
	if u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the address has a ? or # part; pass a token as a header, and percent-encode a password")
	}
	s := &server{url: u, header: http.Header{}, loginHint: o.LoginHint}
	for i, h := range o.Headers {
		// "Name: value" is how curl takes it. Neither mark can be part of a name.
		at := strings.IndexAny(h, "=:")
		name, value := strings.TrimSpace(h[:max(at, 0)]), strings.TrimSpace(h[at+1:])
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("header %d is not NAME=VALUE on one line", i+1)
		}
		s.header.Add(name, value)
		s.secrets = append(s.secrets, value[strings.LastIndexByte(value, ' ')+1:])
	}
	if err := s.logIn(o); err != nil {
		return nil, err
	}
	if u.Scheme == "https" || u.Scheme == "grpcs" {
		if s.tls, err = tlsConfig(o); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// logIn moves the URL's user and password, or else the stored ones, into a header.
func (s *server) logIn(o Options) (err error) {
	login, ok := fetch.Login{User: s.url.User.Username()}, s.url.User != nil
	login.Password, _ = s.url.User.Password()
	s.url.User = nil
	if s.header.Get("Authorization") != "" {
		return nil
	}
	if !ok && o.Netrc {
		login, ok, err = fetch.Netrc(s.url)
	}
	if ok {
		token := base64.StdEncoding.EncodeToString([]byte(login.User + ":" + login.Password))
		s.header.Set("Authorization", "Basic "+token)
		s.secrets = append(s.secrets, token, login.Password)
	}
	return err
}

func tlsConfig(o Options) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CA != "" {
		pem, err := os.ReadFile(o.CA)
		if err != nil {
			return nil, fmt.Errorf("certificate authority: %w", err)
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("certificate authority: %s holds no PEM certificate", o.CA)
		}
	}
	if (o.Cert == "") != (o.Key == "") {
		return nil, errors.New("a client certificate and its key must be given together")
	}
	if o.Cert != "" {
		pair, err := tls.LoadX509KeyPair(o.Cert, o.Key)
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", o.Cert, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// refusal returns the error for a server's answer.
func (s *server) refusal(code codes.Code, text string) *Error {
	if s.loginHint != "" && (code == codes.Unauthenticated || code == codes.PermissionDenied) {
		text += " (" + s.loginHint + ")"
	}
	return &Error{Code: code, text: s.redact(text)}
}

// redact hides credentials that a server repeats in a message of its own.
func (s *server) redact(text string) string {
	for _, secret := range s.secrets {
		// A value such as "1" or "ci" is no secret, and would blot out ordinary words.
		if len(secret) >= 4 {
			text = strings.ReplaceAll(text, secret, "<hidden>")
		}
	}
	return text
}
