package gpu

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"forge/engine/sandbox/gpu/gputest"
	"forge/engine/store/stamp"
)

const unset = "unset"

func newMachine(t *testing.T, visible, lib string, models ...string) *gputest.Machine {
	m := gputest.New(t, "580.1", lib, models...)
	t.Setenv(RootVariable, m.Root)
	t.Setenv(VisibleVariable, visible)
	if visible == unset {
		os.Unsetenv(VisibleVariable)
	}
	return m
}

func TestCandidates(t *testing.T) {
	for _, c := range []struct {
		visible string
		n       int
		want    string
	}{
		{unset, 1, "GPU-a0"},
		{unset, 2, "GPU-a1,GPU-a2"},
		{unset, 3, "GPU-a0,GPU-a1,GPU-a2"},
		{unset, 4, "it needs 4 GPUs, and there are only 3"},
		{"2, 1", 1, "GPU-a2,GPU-a1"},
		{"GPU-a2,0", 2, "GPU-a2,GPU-a0"},
		{"1,7,2", 1, "GPU-a1"},
		{"1,1", 2, `it needs 2 GPUs, and there are only 1 in CUDA_VISIBLE_DEVICES="1,1"`},
		{"GPU-a", 1, `it needs a GPU, and there is none in CUDA_VISIBLE_DEVICES="GPU-a"`},
		{"-1", 1, `it needs a GPU, and there is none in CUDA_VISIBLE_DEVICES="-1"`},
		{"", 1, `it needs a GPU, and there is none in CUDA_VISIBLE_DEVICES=""`},
	} {
		newMachine(t, c.visible, "/usr/lib64", "T4", "H100", "H100")
		gpus, err := NewPool().Candidates(stamp.NewObserver(nil), c.n)
		got := (&Grant{GPUs: gpus}).VisibleDevices()
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%d of %q: got %s, want %s", c.n, c.visible, got, c.want)
		}
	}
}

func TestGPUsOfOtherContainersAreNotCounted(t *testing.T) {
	m := newMachine(t, "0", "/usr/lib64", "H100", "H100")
	os.Remove(m.Root + "/dev/nvidia0")
	if gpus, err := NewPool().Candidates(stamp.NewObserver(nil), 1); err != nil || gpus[0].UUID != "GPU-a1" {
		t.Errorf("got %v, %v", gpus, err)
	}
}

func TestDriverComesFromCDI(t *testing.T) {
	m := newMachine(t, unset, "/opt/driver", "H100", "H100")
	acquire := func() (*Grant, error) { return NewPool().Acquire(t.Context(), stamp.NewObserver(nil), 2) }
	refused := func(want string) {
		t.Helper()
		if _, err := acquire(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("no usual folder has libcuda.so.580.1")
	m.Write("/etc/cdi/amd.json", "{ damaged")
	for _, text := range []string{gputest.Spec, "\uFEFF" + strings.ReplaceAll(gputest.Spec, "\n", "\r\n")} {
		m.Write("/etc/cdi/nvidia.yaml", text)
		g, err := acquire()
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(slices.Sorted(maps.Keys(g.Driver.Libraries)), g.Driver.Programs, g.Driver.Env, g.GPUs[0].Devices, g.GPUs[1].Devices)
		const want = "[libcuda.so.1 libcuda.so.580.1] map[nvidia-smi:/usr/bin/nvidia-smi] [NVIDIA_VISIBLE_DEVICES=void] " +
			"[{/dev/nvidia0 /dev/nvidia0}] [{/dev/nvidia1 /dev/nvidia1}]"
		if got := strings.ReplaceAll(got, m.Root, ""); got != want {
			t.Errorf("got %s", got)
		}
	}
	m.Write("/var/run/cdi/nvidia.yaml", strings.ReplaceAll(gputest.Spec, "580.1", "570.1"))
	refused("/var/run/cdi/nvidia.yaml is out of date: /opt/driver/libcuda.so.570.1 is missing")
	m.Write("/var/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices: 3")
	refused("nvidia.yaml: yaml")
}

func TestGPUIsLentToOneCommandAtATime(t *testing.T) {
	newMachine(t, unset, "/usr/lib64", "H100", "H100")
	pool, files := NewPool(), stamp.NewObserver(nil)
	first, err := pool.Acquire(t.Context(), files, 1)
	second, _ := pool.Acquire(t.Context(), files, 1)
	if err != nil || first.GPUs[0] == second.GPUs[0] {
		t.Fatal(err, first, second)
	}
	first.Release()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := pool.Acquire(ctx, files, 2); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("with one GPU busy: %v", err)
	}
	go second.Release()
	if _, err := pool.Acquire(t.Context(), files, 2); err != nil {
		t.Fatal(err)
	}
}

func FuzzSpec(f *testing.F) {
	f.Add([]byte(gputest.Spec))
	f.Add([]byte(`{"kind": "nvidia.com/gpu", "devices": [{"containerEdits": {"deviceNodes": [{"path": "/dev/../etc"}]}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parseSpec(data)
		if err != nil {
			return
		}
		s.editsFor("/dev/nvidia0")
		devices, _ := (&machine{files: stamp.NewObserver(nil), root: t.TempDir()}).devicesOf(s.Edits)
		for _, d := range devices {
			if !strings.HasPrefix(d.Path, "/dev/") {
				t.Errorf("a device at %s", d.Path)
			}
		}
	})
}
