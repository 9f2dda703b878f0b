package confinement

import (
	"archive/tar"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"paddock/cmd/paddock/internal/restricted"
)

// BenchmarkUnpack reports how many times longer tar takes, under landlock walls,
// to unpack 20,000 files of 2 KiB. Each is a change of times, and for root of mode too.
func BenchmarkUnpack(b *testing.B) {
	for name, user := range users() {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b, setting{restricted.Plain, "landlock", user})
			file := get(os.Create(w.Shown + "/files.tar"))
			archive := tar.NewWriter(file)
			for i := range 20000 {
				must(archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("%d/%d", i/100, i), Mode: 0o644, Size: 2048, ModTime: time.Unix(1e9, 0)}))
				get(archive.Write(make([]byte, 2048)))
			}
			must(archive.Close())
			must(file.Close())
			script := `mkdir out && s=$(date +%s%N) && tar -C out -xf "$0" && echo $(($(date +%s%N) - s))`
			var ratios []float64
			for b.Loop() {
				var took [2]float64
				for i, command := range []func(...string) *exec.Cmd{w.command, w.paddock} {
					took[i] = get(strconv.ParseFloat(strings.TrimSpace(string(get(command("/bin/sh", "-c", script, file.Name()).Output()))), 64))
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
