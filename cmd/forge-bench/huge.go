package main

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

func hugePackage(l *lab) {
	nccl := l.payload("nccl.tar.xz", l.libnccl2())
	l.compareUnpacking("unpack a package of 0.24 GB", 3, l.repeated("tenth.deb", nccl, 1))
	l.compareUnpacking("unpack a package of 2.65 GB", 1, l.repeated("huge.deb", nccl, 11))
}

// repeated returns a package whose one file is copies of an input's content, which must be whole
// tar blocks. Compressing gigabytes would take a quarter of an hour, so the input's xz blocks are reused.
func (l *lab) repeated(name, input string, copies int) string {
	parts := []string{filepath.Join(l.dir, "head.xz")}
	parts = append(parts, slices.Repeat([]string{filepath.Join(l.inputs, input)}, copies)...)
	parts = append(parts, filepath.Join(l.dir, "tail.xz"))
	if _, err := os.Stat(filepath.Join(l.inputs, name)); err != nil {
		l.Sh("", `truncate -s $(($2 * $(xz --robot -l "$INPUTS/$1" | awk '$1 == "totals" { print $5 }'))) big
			tar c big | head -c 512 | xz >head.xz; head -c 1024 /dev/zero | xz >tail.xz`, input, strconv.Itoa(copies))
		if l.err == nil {
			l.Check(joinStreams(filepath.Join(l.dir, "data.tar.xz"), parts))
		}
	}
	return l.Input(name, buildDeb+`; ar r out ../data.tar.xz`)
}

// joinStreams writes the blocks of several CRC-64 xz files as one stream: dpkg-deb reads only the first of several.
func joinStreams(name string, parts []string) error {
	out, err := os.Create(name)
	if err != nil {
		return err
	}
	defer out.Close()
	le := binary.LittleEndian
	sum := func(p []byte) []byte { return le.AppendUint32(nil, crc32.ChecksumIEEE(p)) }
	flags := []byte{0, 4}
	if _, err := out.Write(slices.Concat([]byte("\xfd7zXZ\x00"), flags, sum(flags))); err != nil {
		return err
	}
	var records []byte
	var total uint64
	for _, part := range parts {
		index, err := copyBlocks(out, part)
		if err != nil {
			return err
		}
		count, start := binary.Uvarint(index[1:])
		end := 1 + start
		for range 2 * count {
			_, n := binary.Uvarint(index[end:])
			end += n
		}
		records, total = append(records, index[1+start:end]...), total+count
	}
	index := append(binary.AppendUvarint([]byte{0}, total), records...)
	index = append(index, make([]byte, -len(index)&3)...)
	footer := append(le.AppendUint32(nil, uint32(len(index)/4)), flags...)
	_, err = out.Write(slices.Concat(index, sum(index), sum(footer), footer, []byte("YZ")))
	return err
}

// copyBlocks copies what lies between the header and the index of an xz file, and returns the index.
func copyBlocks(out io.Writer, name string) ([]byte, error) {
	const frame = 12 // the size of the header, and of the footer
	in, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	end, err := in.Seek(-frame, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	var footer [frame]byte
	if _, err := io.ReadFull(in, footer[:]); err != nil {
		return nil, err
	}
	index := make([]byte, 4*binary.LittleEndian.Uint32(footer[4:])+4)
	end -= int64(len(index))
	if _, err := in.ReadAt(index, end); err != nil {
		return nil, err
	}
	_, err = io.Copy(out, io.NewSectionReader(in, frame, end-frame))
	return index, err
}
