package modsign

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asPEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func fromWindows(text []byte) []byte {
	return append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
}

func TestKeysAndCertificatesAsPeopleSaveThem(t *testing.T) {
	key := must(rsa.GenerateKey(rand.Reader, 1024))
	pkcs8 := must(x509.MarshalPKCS8PrivateKey(key))
	validFor := func(from, to int64) []byte {
		template := &x509.Certificate{NotBefore: time.Unix(from, 0), NotAfter: time.Unix(to, 0)}
		return must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	}
	der := validFor(0, 1)
	keyPEM, certificatePEM := asPEM("PRIVATE KEY", pkcs8), asPEM("CERTIFICATE", der)
	both := append(bytes.Clone(certificatePEM), keyPEM...)

	for i, data := range [][]byte{pkcs8, keyPEM, fromWindows(keyPEM), both, asPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))} {
		if got, err := ParseKey(data); err != nil || !got.Equal(key) {
			t.Errorf("key %d: %v", i, err)
		}
	}
	for i, data := range [][]byte{der, certificatePEM, fromWindows(certificatePEM), append([]byte("Certificate:\n  Data:\n"), certificatePEM...)} {
		if got, err := ParseCertificate(data); err != nil || !bytes.Equal(got.Raw, der) {
			t.Errorf("certificate %d: %v", i, err)
		}
	}

	otherKind := must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	for data, want := range map[string]string{
		string(asPEM("ENCRYPTED PRIVATE KEY", pkcs8)): "passphrase", string(otherKind): "no private RSA key",
		string(certificatePEM): "no private RSA key", "": "no private RSA key",
	} {
		if _, err := ParseKey([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for data, want := range map[string]string{
		string(both): "holds a private key", strings.Repeat(string(certificatePEM), 2): "2 PEM blocks", "": "is not a certificate",
		string(validFor(-1, 1)): "the year 1969", string(validFor(0, -1)): "the year 1969",
	} {
		if _, err := ParseCertificate([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(asPEM("PRIVATE KEY", []byte{0x30, 0}))
	f.Add(asPEM("CERTIFICATE", []byte{0x30, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		key, keyErr := ParseKey(data)
		certificate, err := ParseCertificate(data)
		if (key == nil) == (keyErr == nil) || (certificate == nil) == (err == nil) || key != nil && certificate != nil {
			t.Errorf("the key gives %v, and the certificate %v", keyErr, err)
		}
	})
}
