package modsign

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"forge/engine/util/text"
)

// CheckSize bounds a key's or a certificate's file. Real ones have a few thousand bytes. The error continues a sentence
// that names the file.
func CheckSize(size int64) error {
	if size > 1<<20 {
		return errors.New("is larger than 1 MiB")
	}
	return nil
}

// blocks returns the PEM blocks of a file. Any other file counts as one block of DER, with the type given.
func blocks(data []byte, derType string) (all []*pem.Block, err error) {
	if err := CheckSize(int64(len(data))); err != nil {
		return nil, err
	}
	decoded, _ := text.Decode("", data) // DER is no text
	for block, rest := pem.Decode([]byte(decoded)); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block)
	}
	if len(all) == 0 {
		all = append(all, &pem.Block{Type: derType, Bytes: data})
	}
	return all, nil
}

func isKey(block *pem.Block) bool { return strings.HasSuffix(block.Type, "PRIVATE KEY") }

// ParseKey reads an RSA key as PEM or DER. An error continues a sentence that names the file, and shows nothing of it.
func ParseKey(data []byte) (*rsa.PrivateKey, error) {
	all, err := blocks(data, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	for _, block := range all {
		if !isKey(block) {
			continue
		}
		if strings.HasPrefix(block.Type, "ENCRYPTED") || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return nil, errors.New("has a passphrase; give a copy without one, which `openssl pkey` makes")
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*rsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("holds no private RSA key")
}

// ParseCertificate reads one certificate as PEM or DER. An error continues a sentence that names the file.
func ParseCertificate(data []byte) (*x509.Certificate, error) {
	all, err := blocks(data, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(all, isKey) {
		return nil, errors.New("holds a private key, which must not be an input; take the certificate out with `openssl x509`")
	}
	if len(all) > 1 {
		return nil, fmt.Errorf("holds %d PEM blocks, not one certificate", len(all))
	}
	certificate, err := x509.ParseCertificate(all[0].Bytes)
	if err != nil {
		return nil, fmt.Errorf("is not a certificate: %w", err)
	}
	// The kernel's x509_decode_time takes no earlier year.
	if year := min(certificate.NotBefore.Year(), certificate.NotAfter.Year()); year < 1970 {
		return nil, fmt.Errorf("has a date in the year %d, and Linux loads no certificate with one before 1970; make it again with `openssl req -x509`", year)
	}
	return certificate, nil
}
