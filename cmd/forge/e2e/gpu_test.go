package e2e

import (
	"os"
	"strings"
	"testing"

	"forge/engine/sandbox/gpu/gputest"
)

const gpuTargets = `
[sh_test(name = name, src = "look.sh", args = [name], gpus = n) for name, n in [("none", 0), ("one", 1), ("other", 1), ("two", 2)]]
genrule(name = "made", outs = ["o"], cmd = "cat /dev/nvidia[0-9] >$@", gpus = 1, tags = ["manual"])
sh_test(name = "after", src = "look.sh", data = [":made"])
`

const lookForGPUs = `echo "$1 sees" $(cat /dev/nvidia[0-9] "$LD_LIBRARY_PATH/libcuda.so.1"; nvidia-smi; ls -d /sys/kernel /dev/nvidiactl) "$NVIDIA_VISIBLE_DEVICES."`

func newGPUWorkspace(t *testing.T, m *gputest.Machine) *workspace {
	needSandbox(t)
	gputest.NeedSysfs(t)
	w := newWorkspace(t, map[string]string{"BUILD.star": gpuTargets, "look.sh": lookForGPUs})
	w.env = append(w.env, "FORGE_GPU_ROOT="+m.Root)
	return w
}

func TestCommandsGetTheGPUsThatTheyAskFor(t *testing.T) {
	t.Parallel()
	m := gputest.New(t, "580.1", "/opt/driver", "H100", "H100")
	m.Write("/etc/cdi/nvidia.yaml", gputest.Spec)
	w := newGPUWorkspace(t, m)
	const driver = " cuda 580.1 smi /dev/nvidiactl /sys/kernel void."
	w.fails(0, []string{"two sees GPU-a0 GPU-a1" + driver, "none sees .", "5 passed"}, "test", "-j1", "--show-output", "//...")
	w.env = append(w.env, "CUDA_VISIBLE_DEVICES=1")
	w.fails(0, []string{"//:one passed (cached)", "//:two skipped", "4 passed, 0 failed, 1 skipped"}, "test", "//...")
	w.fails(0, []string{"one sees GPU-a1" + driver}, "test", "--rerun", "--show-output", "//:one")
	w.write("look.sh", `echo "$CUDA_VISIBLE_DEVICES"`)
	if o := w.ok("run", "--gpus=1", "//:none"); o.stdout != "GPU-a1\n" {
		t.Errorf("forge run --gpus: %+v", o)
	}
	w.fails(1, []string{"needs 2 GPUs"}, "run", "--gpus=2", "//:none")
}

func TestModelAndDriverAreInTheKey(t *testing.T) {
	t.Parallel()
	w := newGPUWorkspace(t, gputest.New(t, "580.1", "/usr/lib64", "H100"))
	w.build("//:made")
	for _, c := range []struct{ version, model, reason string }{{"580.1", "H100", ""}, {"580.2", "H100", "580.2"}, {"580.2", "B200", "B200"}} {
		w.env = append(w.env, "FORGE_GPU_ROOT="+gputest.New(t, c.version, "/usr/lib64", c.model).Root)
		why := w.ok("explain", "//:made").stdout
		if ran := w.build("//:made").Ran; (len(ran) > 0) != (c.reason != "") || !strings.Contains(why, c.reason) {
			t.Errorf("%v: ran %q, because:\n%s", c, ran, why)
		}
	}
}

func TestTestsAreSkippedWithoutAGPU(t *testing.T) {
	t.Parallel()
	m := gputest.New(t, "580.1", "/usr/lib64", "H100", "H100")
	w := newGPUWorkspace(t, m)
	w.ok("test", "//...") // a cached pass does not count either
	check(t, os.RemoveAll(m.Root+"/proc"))
	o := w.fails(0, []string{"//:one skipped: it needs a GPU, and there is none (no NVIDIA driver is loaded)", "//:after skipped", "1 passed, 0 failed, 4 skipped"},
		"test", "--json", "--junit=report.xml", "//...")
	if report := w.read("report.xml"); strings.Count(o.stdout, `"skipped"`) != 4 || strings.Count(report, "<skipped ") != 4 || !strings.Contains(report, `errors="0" skipped="4"`) {
		t.Errorf("%s\n%s", o.stdout, report)
	}
	w.fails(1, []string{"//:one cannot run here: it needs a GPU", "//:none passed"}, "test", "--junit=report.xml", "//...", ":one")
	if report := w.read("report.xml"); !strings.Contains(report, `errors="1"`) {
		t.Errorf("the report is green:\n%s", report)
	}
	w.fails(1, []string{"//:made", "it needs a GPU"}, "build", "//:made")
}
