package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
)

// filesIn returns a script that prints one checksum over the names and contents of the files unpacked in dir.
func filesIn(dir string) string {
	return fmt.Sprintf(`cd %s; find p* -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum`, dir)
}

// compareUnpacking times turning each package into a folder of files. forge reads the packages as
// source files, so it also hashes and stores them, and it writes each file twice: cache and output.
func (l *lab) compareUnpacking(work string, runs int, inputs ...string) {
	l.Sh("", `rm -rf forge; mkdir -p forge/in; i=0; for f; do i=$((i+1)); cp "$INPUTS/$f" forge/in/$i.deb; done`, inputs...)
	forge := l.forgeBuilds(`[unpack(name = "p" + deb[3:-4], src = deb) for deb in glob(["in/*.deb"])]`, "//:all", filesIn("forge-out"))
	loop := shell(`for f in ../forge/in/*.deb; do n=${f##*/}; dpkg-deb -x "$f" "p${n%.deb}"; done`)
	l.Compare(work, runs, forge, commands("dpkg-deb -x", "dpkg", []string{"dpkg-deb"}, loop, filesIn(".")))
}

// manyPackages takes an even sample of the packages under 20 MB that the machine's apt offers from Debian.
func manyPackages(l *lab) {
	folder := l.Input("packages", `mkdir out; cd out
		apt-cache dumpavail | awk '/^Package:/ { name = $2 } /^Filename:/ { debian = $2 ~ /^pool\/main\/[a-z0-9]+\// }
			/^Size:/ && debian && $2 < 20e6 { print name }' | sort -u >../names
		awk -v every=$(($(wc -l <../names) / 200)) 'NR % every == 0' ../names | head -200 | xargs apt-get -qq download`)
	files, err := os.ReadDir(filepath.Join(l.inputs, folder))
	l.Check(err)
	var inputs []string
	for _, f := range files {
		inputs = append(inputs, filepath.Join(folder, f.Name()))
	}
	l.compareUnpacking(fmt.Sprintf("unpack %d real packages", len(inputs)), 5, inputs...)
}

// buildDeb is a script that packs the folder x.
const buildDeb = `mkdir -p x/DEBIAN
	printf 'Package: bench\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: benchmark input\n' >x/DEBIAN/control
	dpkg-deb -Zxz --root-owner-group -b x out`

func smallFiles(l *lab) {
	const name = "small-files.deb"
	if _, err := os.Stat(filepath.Join(l.inputs, name)); err != nil {
		random := rand.New(rand.NewPCG(1, 1))
		for i := range 50_000 {
			var text strings.Builder
			for range 1 + random.IntN(60) {
				fmt.Fprintf(&text, "#define SYMBOL_%d %d\n", random.IntN(5000), random.IntN(100))
			}
			l.Write(fmt.Sprintf("input/x/usr/include/%d/%d.h", i/100, i), text.String())
		}
	}
	l.compareUnpacking("unpack 50,000 small files", 5, l.Input(name, buildDeb))
}
