package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"forge/rules/format/modsign"
)

// newModuleKey returns a key and its certificate, as PEM.
func newModuleKey(t *testing.T) (key, certificate string) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "Test modules"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})),
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestSignedModules(t *testing.T) {
	t.Parallel()
	key, certificate := newModuleKey(t)
	const modules = "usr/lib/modules/1/"
	w := newWorkspace(t, map[string]string{
		"mok.key": key, "mok.pem": certificate,
		"root/" + modules + "updates/dkms/gpu.ko": "gpu", "root/var/lib/dkms/gpu/1/module/gpu.ko": "gpu",
		"root/" + modules + "kernel/own.ko": "own", "root/" + modules + "extra/vendor.ko": "~Module signature appended~\n",
		"BUILD.star": `
signed_modules(name = "signed", root = "root", key = "mok.key", certificate = "mok.pem")
signed_modules(name = "again", root = ":signed", key = "mok.key", certificate = "mok.pem")
signed_modules(name = "missing", root = "root", key = "gone.key", certificate = "mok.pem")`,
	})
	w.build("//:signed")
	signed := w.read("forge-out/signed/" + modules + "updates/dkms/gpu.ko")
	if !strings.HasPrefix(signed, "gpu") || !modsign.IsSigned([]byte(signed)) || w.read("forge-out/signed/var/lib/dkms/gpu/1/module/gpu.ko") != signed {
		t.Errorf("the module and DKMS's copy are not signed alike: %q", signed)
	}
	if others, _ := filepath.Glob(w.path("forge-out/signed/" + modules + "*/*.ko")); len(others) > 0 {
		t.Errorf("%q were signed too", others)
	}
	w.fails(1, []string{"//:signed has no unsigned module"}, "build", "//:again")
	w.fails(1, []string{"gone.key", "no such file"}, "build", "//:missing")

	w.ok("bundle", "export", "//:signed", "-o", "forge-out/all.bundle")
	block, _ := pem.Decode([]byte(key))
	for _, dir := range []string{w.cache(), w.path("forge-out")} {
		check(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(name) // a folder has none
			if bytes.Contains(data, block.Bytes[len(block.Bytes)-32:]) || bytes.Contains(data, []byte(strings.Split(key, "\n")[20])) {
				t.Errorf("%s holds the key", name)
			}
			return err
		}))
	}

	// The signed modules are in the cache by now.
	otherKey, _ := newModuleKey(t)
	w.write("mok.key", otherKey)
	w.fails(1, []string{"mok.key does not match the certificate //:mok.pem (CN=Test modules)"}, "build", "//:signed")
	check(t, os.Truncate(w.path("mok.key"), 1<<36))
	w.fails(1, []string{"mok.key is larger than 1 MiB"}, "build", "//:signed")
}
