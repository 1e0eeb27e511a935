//go:build system

package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"forge/engine/remote/remotetest"
)

// A pipeline is what a CI service knows when it starts a job. base is empty for a push to the main branch.
type pipeline struct{ binaryURL, binarySHA256, cache, base string }

func readRecipe[T any](t *testing.T, name string) (recipe T) {
	data, err := os.ReadFile(filepath.Join(repository(t), "examples/ci", name))
	check(t, err)
	check(t, yaml.Unmarshal(data, &recipe))
	return recipe
}

// asGitHub plays the runner's part: it fills in the job's variables, and runs each step's script in a shell of its own.
func asGitHub(t *testing.T, w *workspace, p pipeline) (scripts, env []string) {
	job := readRecipe[struct {
		Jobs map[string]struct {
			Env   map[string]string
			Steps []struct{ If, Run string }
		}
	}](t, "github.yml").Jobs["build"]
	readOnly := map[bool]string{true: "true", false: "false"}[p.base != ""]
	expressions := strings.NewReplacer(
		"${{ vars.FORGE_BINARY_URL }}", p.binaryURL, "${{ vars.FORGE_BINARY_SHA256 }}", p.binarySHA256, "${{ vars.FORGE_REMOTE_CACHE }}", p.cache,
		"${{ github.event.pull_request.base.sha }}", p.base, "${{ github.event_name != 'push' }}", readOnly,
		"${{ github.event_name == 'push' && secrets.CACHE_WRITE_HEADER || secrets.CACHE_READ_HEADER }}", "",
	)
	temp := t.TempDir()
	env = []string{"GITHUB_ACTIONS=true", "GITHUB_WORKSPACE=" + w.root, "RUNNER_TEMP=" + temp, "GITHUB_PATH=" + temp + "/path"}
	for name, value := range job.Env {
		env = append(env, name+"="+expressions.Replace(value))
	}
	for _, step := range job.Steps {
		// This machine's kernel settings are not the test's to change.
		if step.Run != "" && !strings.HasPrefix(step.Run, "sudo ") && (step.If == "" || p.base == "") {
			scripts = append(scripts, `if [ -e "$GITHUB_PATH" ]; then PATH=$(cat "$GITHUB_PATH"):$PATH; fi`+"\n"+step.Run)
		}
	}
	return scripts, env
}

func asGitLab(t *testing.T, w *workspace, p pipeline) (scripts, env []string) {
	type variables struct{ Variables map[string]string }
	recipe := readRecipe[struct {
		Workflow struct{ Rules []variables }
		Forge    struct {
			Variables map[string]string
			Script    []string
		}
	}](t, "gitlab.yml")
	rule := recipe.Workflow.Rules[map[bool]int{true: 0, false: 1}[p.base != ""]]
	env = []string{
		"FORGE_BINARY_URL=" + p.binaryURL, "FORGE_BINARY_SHA256=" + p.binarySHA256, "FORGE_REMOTE_CACHE=" + p.cache,
		"CI_MERGE_REQUEST_DIFF_BASE_SHA=" + p.base, "TMPDIR=" + t.TempDir(),
	}
	for _, set := range []map[string]string{recipe.Forge.Variables, rule.Variables} {
		for name, value := range set {
			env = append(env, name+"="+strings.ReplaceAll(value, "$CI_PROJECT_DIR", w.root))
		}
	}
	return []string{strings.Join(recipe.Forge.Script, "\n")}, env
}

func TestSystemCIRecipes(t *testing.T) {
	binary, err := os.ReadFile("/proc/self/exe")
	check(t, err)
	binaryURL, sum := serveFunc(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(binary) }).URL, hexOf(binary)
	for name, service := range map[string]func(*testing.T, *workspace, pipeline) (scripts, env []string){"GitHub": asGitHub, "GitLab": asGitLab} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			cache := startServer(t, remotetest.Nginx, data).URL
			origin := newWorkspace(t, map[string]string{
				"BUILD.star":   `workspace(name = "w")`,
				"a/BUILD.star": "filegroup(name = 'a', srcs = ['text'])\nsh_test(name = 'test', src = 'test.sh', data = [':a'], args = ['$(location :a)'])",
				"a/text":       "one", "a/test.sh": "#!/bin/sh\ngrep -rq o $1",
				"b/BUILD.star": "write_file(name = 'b')\ngenrule(name = 'never', outs = ['o'], cmd = 'false', tags = ['manual'])",
			})
			origin.git("init", "-q", "-b", "main")
			origin.git("add", ".")
			origin.git("commit", "-qm", "start")
			// job runs the recipe on a fresh runner, after an edit if base is set.
			job := func(base, file, content string) (w *workspace, log string, passed bool) {
				w = newWorkspace(t, nil)
				if w.git("clone", "-q", origin.root, "."); base != "" {
					w.write(file, content)
				}
				scripts, env := service(t, w, pipeline{binaryURL, sum, cache, base})
				for _, script := range scripts {
					cmd := exec.Command("bash", "-eo", "pipefail", "-c", script)
					cmd.Dir, cmd.Env = w.root, append(append(w.env, "PATH=/usr/bin:/bin"), env...)
					o := finish(t, cmd)
					if log += o.stdout + o.stderr; o.code != 0 {
						return w, log, false
					}
				}
				return w, log, true
			}
			stored := func() string { return toolOutput(t, data, "find", "data", "-type", "f") }

			w, log, passed := job("", "", "")
			fromMain := stored()
			if !passed || !strings.Contains(log, "reproducible") || !strings.Contains(w.read("junit.xml"), "test") || fromMain == "" {
				t.Fatalf("a push should build, test, verify and upload:\n%s", log)
			}
			if _, log, passed = job("origin/main", "a/text", "two"); !passed || !strings.Contains(log, "//a:test") || strings.Contains(log, "//b") || stored() != fromMain {
				t.Errorf("a pull request should test //a alone, and upload nothing:\n%s", log)
			}
			if _, log, passed = job("origin/main", "README", "text"); !passed {
				t.Errorf("a pull request that affects nothing should pass:\n%s", log)
			}
			if w, log, passed = job("origin/main", "a/text", "three"); passed || !strings.Contains(w.read("junit.xml"), "<failure") {
				t.Errorf("a failing test should fail the job, with a report:\n%s", log)
			}
			if _, log, passed = job("origin/main", "b/BUILD.star", "http_file(name = 'b', urls = ['file:///nonexistent'])"); passed || !strings.Contains(log, "forge lock") {
				t.Errorf("a stale lock should fail the job:\n%s", log)
			}
			if _, log, passed = job("origin/gone", "a/text", "two"); passed {
				t.Errorf("a query that fails should fail the job:\n%s", log)
			}
		})
	}
}
