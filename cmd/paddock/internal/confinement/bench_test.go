package confinement

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/cmd/paddock/internal/restricted"
)

// pack writes an archive of 20,000 files, which are the contents in turn.
func pack(to io.Writer, contents [][]byte) {
	archive := tar.NewWriter(to)
	for i := range 20000 {
		content := contents[i%len(contents)]
		must(archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("%d/%d", i/100, i), Mode: 0o644, Size: int64(len(content)), ModTime: time.Unix(1e9, 0)}))
		get(archive.Write(content))
	}
	must(archive.Close())
}

// archives are the worst case, of tiny files and nothing to inflate, and one like
// a release's, of the files of Go's own source.
func archives() map[string][]byte {
	var sources [][]byte
	root := strings.TrimSpace(string(get(exec.Command("go", "env", "GOROOT").Output())))
	must(filepath.WalkDir(root+"/src/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			sources = append(sources, get(os.ReadFile(path)))
		}
		return err
	}))
	var tiny, release bytes.Buffer
	pack(&tiny, [][]byte{make([]byte, 2048)})
	compressor := gzip.NewWriter(&release)
	pack(compressor, sources)
	must(compressor.Close())
	return map[string][]byte{"tiny.tar": tiny.Bytes(), "source.tar.gz": release.Bytes()}
}

// BenchmarkUnpack reports how many times longer tar takes, under landlock walls,
// to unpack 20,000 files. Each is a change of times, and for root of mode too.
func BenchmarkUnpack(b *testing.B) {
	for kind, content := range archives() {
		unpack(b, kind, content)
	}
}

func unpack(b *testing.B, kind string, content []byte) {
	for name, user := range users() {
		b.Run(kind+"/"+name, func(b *testing.B) {
			w := newWorld(b, setting{restricted.Plain, "landlock", user})
			archive := w.Shown + "/" + kind
			must(os.WriteFile(archive, content, 0o644))
			script := `mkdir out && s=$(date +%s%N) && tar -C out -xf "$0" && echo $(($(date +%s%N) - s))`
			var ratios []float64
			for b.Loop() {
				var took [2]float64
				for i, command := range []func(...string) *exec.Cmd{w.command, w.paddock} {
					unix.Sync() // or one would pay for writing out the other's files
					took[i] = get(strconv.ParseFloat(strings.TrimSpace(string(get(command("/bin/sh", "-c", script, archive).Output()))), 64))
					// Kept, since ext4 is slow to reuse what it has just freed.
					must(os.Rename(w.Project+"/out", fmt.Sprint(w.Home, "/", len(ratios), "-", i)))
				}
				ratios = append(ratios, took[1]/took[0])
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "ratio")
		})
	}
}
