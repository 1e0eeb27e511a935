package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// apt is the machine's apt installation. Downloading through it makes its
// proxy, credentials and extra transports apply with no setup.
type apt struct {
	etc    string // the folder of sources.list
	helper string // absolute, since PATH may be empty
	queue  *aptQueue
}

// download has apt-helper fetch address, and makes the file out's content.
func (a apt) download(ctx context.Context, address string, out *partial) error {
	// apt renames and changes the owner of what it writes, so it gets a folder.
	dir := out.path + ".apt"
	err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700))
	if err != nil {
		return &writeError{err}
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "file")

	// Every apt escapes a plain path, but only recent ones accept an escaped one.
	if i := strings.LastIndexByte(address, '@') + 1; !strings.Contains(address[i:], "%25") {
		if plain, err := url.PathUnescape(address[i:]); err == nil {
			address = address[:i] + plain
		}
	}
	args := []string{address, file}
	if out.req.SHA256 != "" {
		// Without this, apt computes four kinds of checksum.
		args = append(args, "SHA256:"+out.req.SHA256)
	}

	var output []byte
	done := make(chan struct{})
	go func() {
		defer close(done)
		run := func(args []string) (err error) {
			output, err = a.run(ctx, args)
			return err
		}
		// In a list of files, each must have a checksum.
		if out.req.SHA256 == "" || !a.queue.share(ctx, args, run) {
			err = run(args)
		}
	}()
	watchGrowth(file, out, done)
	if err == nil {
		return out.replace(file)
	}
	// apt sets a file with the wrong checksum aside; the caller reports it.
	if _, statErr := os.Stat(file + ".FAILED"); statErr == nil {
		return out.replace(file + ".FAILED")
	}
	return aptError(string(output), err)
}

func (a apt) run(ctx context.Context, files []string) (output []byte, err error) {
	cmd := exec.CommandContext(ctx, a.helper, append([]string{"-qq", "-o", "Acquire::Retries=0", "download-file"}, files...)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	// apt's transports are its children, and must stop with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	// The signal for a killed forge comes when the thread that started the helper ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd.CombinedOutput()
}

// watchGrowth reports the size of file as out's progress until done is closed.
func watchGrowth(file string, out *partial, done <-chan struct{}) {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
			if info, err := os.Stat(file); err == nil {
				out.report(info.Size())
			}
		}
	}
}

// aptError extracts the cause from "E: Failed to fetch URL  CAUSE".
func aptError(output string, exit error) error {
	_, line, ok := strings.Cut(output, "E: Failed to fetch ")
	if !ok {
		first, _, _ := strings.Cut(strings.TrimSpace(output), "\n")
		return &finalError{fmt.Errorf("apt-helper: %w: %s", exit, first)}
	}
	line, _, _ = strings.Cut(line, "\n")
	_, cause, _ := strings.Cut(line, "  ")
	number, _, _ := strings.Cut(cause, " ")
	if code, err := strconv.Atoi(number); err == nil {
		return &statusError{code: code}
	}
	return errors.New("apt: " + cause)
}
