package fetch

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

var (
	// ErrNotFound matches a download for which every address said that there
	// is no such file.
	ErrNotFound = errors.New("not found")
	// ErrOffline matches a download that Options.Offline prevented.
	ErrOffline = errors.New("not in the cache, and --offline forbids the download")
)

// A ChecksumError reports a whole file that is not the pinned one.
type ChecksumError struct {
	Want, Got string
	Size      int64
}

func (e *ChecksumError) Error() string {
	return fmt.Sprintf("checksum mismatch: expected sha256 %s, got %s (%d bytes)", e.Want, e.Got, e.Size)
}

// A statusError is an HTTP answer that holds no file.
type statusError struct {
	code       int
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%d %s", e.code, http.StatusText(e.code)))
	if e.code == http.StatusUnauthorized {
		text += " (credentials come from ~/.netrc, or the file that NETRC names)"
	}
	return text
}

// A writeError is trouble with the local disk, which no other source can cure.
type writeError struct{ error }

func (e *writeError) Unwrap() error { return e.error }

// A finalError is one that asking the same source again would only repeat.
type finalError struct{ error }

func (e *finalError) Unwrap() error { return e.error }

// permanent reports whether to give up on the source that returned err.
func permanent(err error) bool {
	var (
		final  *finalError
		status *statusError
		cert   *tls.CertificateVerificationError
		dns    *net.DNSError
	)
	switch {
	case errors.As(err, &status):
		return status.code < 500 && status.code != http.StatusRequestTimeout && status.code != http.StatusTooManyRequests
	case errors.As(err, &dns):
		return dns.IsNotFound
	}
	return errors.As(err, &final) || errors.As(err, &cert) || errors.Is(err, ErrOffline)
}

// missing reports whether the source has answered that it lacks the file.
func (s *source) missing() bool {
	var status *statusError
	if errors.As(s.err, &status) {
		return status.code == http.StatusNotFound || status.code == http.StatusGone
	}
	return s.via == viaFile && errors.Is(s.err, fs.ErrNotExist)
}

func anyDropped(sources []*source) bool { return slices.ContainsFunc(sources, (*source).missing) }

// A downloadError holds the last answer of every source that was tried.
type downloadError []*source

func failure(sources []*source) error {
	return downloadError(slices.DeleteFunc(sources, func(s *source) bool { return s.err == nil }))
}

func (e downloadError) Error() string {
	if len(e) == 1 {
		return fmt.Sprintf("download %s: %v", Redact(e[0].url), e[0].err)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "download: none of %d addresses gave the file:", len(e))
	for _, s := range e {
		fmt.Fprintf(&b, "\n  %s: %v", Redact(s.url), s.err)
	}
	return b.String()
}

func (e downloadError) Is(target error) bool {
	return target == ErrNotFound && !slices.ContainsFunc(e, func(s *source) bool { return !s.missing() })
}

func (e downloadError) Unwrap() []error {
	errs := make([]error, len(e))
	for i, s := range e {
		errs[i] = s.err
	}
	return errs
}
