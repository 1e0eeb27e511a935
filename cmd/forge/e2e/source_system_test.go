//go:build system

package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	sourceTarget  = "//nccl-source:nccl"
	sourceLibrary = "forge-out/nccl-source/nccl/lib/libnccl.so.2.22.3"
	reducedFuncs  = "--define=funcs=AllReduce Sum f32 RING SIMPLE"
	trialPatch    = "examples/nccl-source/patches/0002-trial.patch"
)

func newSourceExample(t *testing.T) *workspace {
	needSandbox(t)
	w := newExamples(t)
	w.withClients()
	return w
}

// prepending returns a patch that puts a line at the top of one of NCCL's files.
func prepending(file, line string) string {
	return "--- a/" + file + "\n+++ b/" + file + "\n@@ -0,0 +1 @@\n+" + line + "\n"
}

// compiled builds the example and returns the files that were compiled for it.
func compiled(w *workspace) (files []string) {
	progress := w.ok("build", reducedFuncs, sourceTarget).stderr
	for _, match := range regexp.MustCompile(`nccl compile (\S+):`).FindAllStringSubmatch(progress, -1) {
		files = append(files, match[1])
	}
	slices.Sort(files)
	return files
}

func TestSystemNCCLFromSource(t *testing.T) {
	w := newSourceExample(t)
	if o := w.fails(1, []string{"the toolkit cannot target sm_35", "sm_90a"}, "build", "--define=gpus=sm_90,sm_35", sourceTarget); strings.Contains(o.stderr, " compile ") {
		t.Errorf("compiled before refusing the GPU:\n%s", o.stderr)
	}

	if files := compiled(w); len(files) < 40 {
		t.Fatalf("compiled only %q", files)
	}
	w.wantListing("forge-out/nccl-source/nccl", "include/nccl.h, include/nccl_net.h, "+realLayout+", lib/libnccl_static.a, lib/pkgconfig/nccl.pc")
	library := w.read(sourceLibrary)
	for text, want := range map[string]bool{"with local patches": true, "/forge/work": false, "tmpxft_": false, w.root: false} {
		if strings.Contains(library, text) != want {
			t.Errorf("the library holds %q: %t", text, !want)
		}
	}
	w.ok("build", reducedFuncs, "//nccl-source:check", "//nccl-source:all_reduce")
	w.fails(1, []string{"no code that runs on sm_80"}, "build", reducedFuncs, "--define=check_gpus=sm_80", "//nccl-source:check")

	for patch, want := range map[string]string{
		prepending("src/misc/param.cc", "int added;"):        "src/misc/param.cc",
		prepending("src/graph/rings.h", "extern int added;"): "src/graph/connect.cc",
		// As a Windows editor saves it.
		"\ufeff" + strings.ReplaceAll(prepending("src/graph/trees.cc", "int added;"), "\n", "\r\n"): "src/graph/trees.cc",
		prepending("README.md", "No code."): "",
	} {
		w.write(trialPatch, patch)
		if got := strings.Join(compiled(w), " "); got != want {
			t.Errorf("compiled %q, want %q, after the patch\n%s", got, want, patch)
		}
	}

	w.write(trialPatch, "--- a/src/net.cc\n+++ b/src/net.cc\n@@ -1 +1 @@\n-no such line\n+another\n")
	w.fails(1, []string{"patch 0002-trial.patch does not apply", "src/net.cc", "Hunk #1 FAILED"}, "build", reducedFuncs, sourceTarget)
	w.write(trialPatch, prepending("src/misc/param.cc", "int added = undeclared;"))
	w.fails(1, []string{"compile src/misc/param.cc", "param.cc:1:13: error: 'undeclared' was not declared"}, "build", reducedFuncs, sourceTarget)
	w.write(trialPatch, "--- a/src/device/generate.py\n+++ b/src/device/generate.py\n@@ -2 +2 @@\n-import os\n+import absent\n")
	w.fails(1, []string{"NCCL's generator failed", "No module named 'absent'"}, "build", reducedFuncs, sourceTarget)

	check(t, os.Remove(w.path(trialPatch)))
	if files := compiled(w); len(files) > 0 || w.read(sourceLibrary) != library {
		t.Errorf("without the patch: compiled %q, or made another library", files)
	}
	if long() { // it compiles everything again
		w.fails(0, []string{"reproducible: "}, "verify", reducedFuncs, sourceTarget)
	}
}

// TestSystemObjectsAreThoseOfPlainMake compiles NCCL by make alone, with the same flags at the same path. Equal bytes
// show that no step was kept from a file that its compiler would have read.
func TestSystemObjectsAreThoseOfPlainMake(t *testing.T) {
	needLong(t)
	w := newSourceExample(t)
	w.write("examples/nccl-source/tool.sh", `#!/bin/bash
output=$(sed -n 's|.* -o /forge/work/nccl/\([^ ]*\).*|\1|p' <<<"$*") hide=-ffile-prefix-map=/forge/work/nccl=.
case ${0##*/}:$output in
g++:?*) set -- "$@" $hide -frandom-seed=$output ;;
nvcc:?*) set -- "$@" -Xcompiler $hide --objdir-as-tempdir --frandom-seed=$output ;;
esac
PATH=${PATH#*:} exec ${0##*/} "$@"`)
	w.write("examples/nccl-source/BUILD.star", w.read("examples/nccl-source/BUILD.star")+`
merge(name = "root", srcs = [":compiler", ":cuda"])
unpack(name = "files", src = ":source", strip_prefix = "nccl-2.22.3-1")
genrule(name = "plain", srcs = [":files", "patches", "tool.sh"], root = ":root", outs = ["libnccl.so"], cmd = """
    cp -r $(folder :files) nccl; cat $(location patches)/* | patch -sp1 -d nccl
    mkdir /tmp/bin; for tool in g++ nvcc; do install $(location tool.sh) /tmp/bin/$$tool; done
    printf '#!/bin/sh\\ncommand -v $$1' >/tmp/which; install /tmp/which /tmp/bin/which
    target=/opt/cuda/targets/x86_64-linux
    PATH=/tmp/bin:/opt/cuda/bin:$$PATH make -s -C nccl src.build NVCC=nvcc CUDA_INC=$$target/include CUDA_LIB=$$target/lib \\
        NVCC_GENCODE=-gencode=arch=compute_90,code=sm_90 ONLY_FUNCS='%s'
    cp nccl/build/lib/libnccl.so $@
""" % option("funcs", ""))`)
	w.ok("build", reducedFuncs, sourceTarget, "//nccl-source:plain")
	if w.read(sourceLibrary) != w.read("forge-out/nccl-source/plain/libnccl.so") {
		t.Error("the libraries differ")
	}
}
