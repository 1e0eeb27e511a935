//go:build system

package e2e

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaFolder answers for the address of each of CycloneDX's schemas with the file of that name.
type schemaFolder string

func (dir schemaFolder) Load(address string) (any, error) {
	// The library has the schema of signatures under a misspelt name.
	name := strings.Replace(path.Base(address), "jsf-0.82.schema.", "jsf-0.82.schemax.", 1)
	return jsonschema.FileLoader{}.Load("file://" + string(dir) + "/" + name)
}

// checkSchema holds a document against the schema that comes with CycloneDX's Go library.
func checkSchema(t *testing.T, file string) {
	library := toolOutput(t, repository(t), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/CycloneDX/cyclonedx-go")
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(schemaFolder(strings.TrimSpace(library) + "/schema"))
	schema, err := compiler.Compile("file:///bom-1.6.schema.json")
	check(t, err)
	document, err := jsonschema.FileLoader{}.Load("file://" + file)
	check(t, err)
	check(t, schema.Validate(document))
}

func TestSystemSBOMOfMixedRootIsValid(t *testing.T) {
	w := newMixedRoot(t)
	w.build(":sbom")
	checkSchema(t, w.path("forge-out/sbom/sbom.cdx.json"))
}

// checkRealSBOM has CycloneDX's schema and Trivy read the document of TestSystemOneNCCL's root.
func checkRealSBOM(t *testing.T, file string) {
	scratch := t.TempDir()
	checkSchema(t, file)
	installAlone(t, scratch+"/env", "trivy=0.70.0")
	// In a network namespace of its own, Trivy reaches no server.
	answer := toolOutput(t, scratch, "unshare", "-rn", scratch+"/env/bin/trivy", "sbom", "--quiet", "--cache-dir", scratch, "--scanners", "license",
		"--offline-scan", "--disable-telemetry", "--skip-version-check", "--list-all-pkgs", "--format", "json", file)
	var report struct {
		Results []struct {
			Packages []struct {
				Name, Version, SrcName, SrcVersion string
				Licenses                           []string
			}
		}
	}
	check(t, json.Unmarshal([]byte(answer), &report))
	seen := map[string]string{}
	for _, result := range report.Results {
		for _, p := range result.Packages {
			seen[p.Name] += strings.Join(append([]string{p.Version, p.SrcName + "@" + p.SrcVersion}, p.Licenses...), " ") + " "
		}
	}
	for name, want := range map[string]string{"libc6": " glibc@2.41 ", "bash": "GPL", "nccl": "2.22.3.1 @ BSD-3-Clause", "nvidia_nccl_cu11": "2.22.3"} {
		if !strings.Contains(seen[name], want) {
			t.Errorf("Trivy knows %s as %q, want %q", name, seen[name], want)
		}
	}
}
