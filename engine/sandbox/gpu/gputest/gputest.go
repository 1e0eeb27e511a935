// Package gputest makes up a machine with GPUs, for FORGE_GPU_ROOT. Its devices and libraries are text files.
package gputest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Machine is the folder that stands for /.
type Machine struct {
	Root string
	t    testing.TB
}

// New returns a machine with a GPU of each model, whose device holds its UUID: GPU-a0, GPU-a1 and so on. The driver
// lies in the folder lib.
func New(t testing.TB, version, lib string, models ...string) *Machine {
	m := &Machine{t.TempDir(), t}
	for i, model := range models {
		m.Write(fmt.Sprintf("/proc/driver/nvidia/gpus/0000:%02x:00.0/information", i), fmt.Sprintf(
			"Model: \t\t %s\nIRQ:   \t\t 24\nGPU UUID: \t GPU-a%d\nBus Location: \t 0000:%02[2]x:00.0\nDevice Minor: \t %[2]d\nGPU Excluded:\t No\n", model, i))
		m.Write(fmt.Sprint("/dev/nvidia", i), fmt.Sprintf("GPU-a%d\n", i))
	}
	m.Write("/dev/nvidiactl", "")
	m.Write("/dev/nvidia-uvm", "")
	m.Write("/sys/module/nvidia/version", version+"\n")
	m.Write("/usr/bin/nvidia-smi", "#!/bin/sh\necho smi\n")
	m.Write(lib+"/libcuda.so."+version, "cuda "+version+"\n")
	m.Write(lib+"/libother.so.1", "")
	if err := os.Symlink("libcuda.so."+version, m.Root+lib+"/libcuda.so.1"); err != nil {
		t.Fatal(err)
	}
	return m
}

// NeedSysfs skips a test that gives a command GPUs where there is no real /sys to give with them, as in forge's own sandbox.
func NeedSysfs(t testing.TB) {
	if _, err := os.Stat("/sys"); err != nil {
		t.Skip(err)
	}
}

// Write makes an executable file.
func (m *Machine) Write(name, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(m.Root+name), 0o755), os.WriteFile(m.Root+name, []byte(text), 0o755)); err != nil {
		m.t.Fatal(err)
	}
}

// Spec describes two GPUs with driver 580.1 in /opt/driver, in the form that nvidia-ctk writes.
const Spec = `---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- name: all
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
    - path: /dev/nvidia1
- name: "0:0"
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
    - path: /dev/nvidia-caps/nvidia-cap12
- name: "0"
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
- name: "1"
  containerEdits:
    deviceNodes:
    - path: /dev/nvidia1
      hostPath: /dev/nvidia1
containerEdits:
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  deviceNodes:
  - path: /dev/nvidia-uvm
  - path: /dev/nvidiactl
  hooks:
  - hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
    args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]
  mounts:
  - containerPath: /run/nvidia-persistenced/socket
    hostPath: /run/nvidia-persistenced/socket
  - containerPath: /usr/bin/nvidia-smi
    hostPath: /usr/bin/nvidia-smi
  - containerPath: /usr/lib64/libcuda.so.580.1
    hostPath: /opt/driver/libcuda.so.580.1
    options: [ro, nosuid, nodev, bind]
`
