package guard

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"paddock/policy/gitconfig"
)

// maxIndex bounds git's index: some two million files.
const maxIndex = 256 << 20

// repo reads a repository in the folders, without running git. A run may have
// written any of it, so all that it proves is that someone knew some content.
// The zero repo holds nothing.
type repo struct {
	top, gitDir, commonDir string
	// fresh is true if the repository came during the run.
	fresh bool
	// The rest is read on need, and kept for one pass.
	hashSize  int
	index     []indexed
	indexRead bool
	packs     []*pack
	tips      []string
}

// indexed is an entry of the index. The id is raw bytes, as are all ids here.
type indexed struct {
	path, id string
	mode     uint32
}

// repoOf returns the repository whose work tree holds d.
func (g *Guard) repoOf(d *folder) *repo {
	for ; d != nil; d = d.parent {
		if d.top {
			return g.repoAt(d.path)
		}
	}
	return &g.noRepo
}

func (g *Guard) repoAt(top string) *repo {
	if r := g.repos[top]; r != nil {
		return r
	}
	r := &repo{top: top, gitDir: top + "/.git", fresh: g.phase >= running && !slices.Contains(g.Writable, top)}
	if data, err := read(r.gitDir, unix.PathMax); err == nil {
		r.gitDir = gitconfig.Pointer(top, pointer(string(data)))
	}
	r.commonDir = r.gitDir
	if data, err := read(r.gitDir+"/commondir", unix.PathMax); err == nil {
		r.commonDir = gitconfig.Pointer(r.gitDir, string(data))
	}
	if !g.searched(r.gitDir) || !g.searched(r.commonDir) || !exists(r.gitDir+"/HEAD") {
		return &g.noRepo
	}
	g.repos[top] = r
	return r
}

func (r *repo) forget() {
	for _, p := range r.packs {
		p.index.Close()
		p.data.Close()
	}
	*r = repo{top: r.top, gitDir: r.gitDir, commonDir: r.commonDir, fresh: r.fresh}
}

func (r *repo) idSize() int {
	if r.hashSize == 0 {
		data, _ := read(r.commonDir+"/config", gitconfig.MaxSize)
		if r.hashSize = sha1.Size; parsed(string(data)).Get("extensions.objectformat") == "sha256" {
			r.hashSize = sha256.Size
		}
	}
	return r.hashSize
}

// id names an object as git does.
func (r *repo) id(kind string, data []byte) string {
	hash := sha1.New()
	if r.idSize() == sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "%s %d\x00", kind, len(data))
	hash.Write(data)
	return string(hash.Sum(nil))
}

// blobIDs returns the ids that a file may have: git can store it with plain newlines.
func (r *repo) blobIDs(data []byte) []string {
	return []string{r.id("blob", data), r.id("blob", bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")))}
}

// entries returns the index, which is empty if it cannot be read.
func (r *repo) entries() []indexed {
	if r.gitDir != "" && !r.indexRead {
		data, _ := read(r.gitDir+"/index", maxIndex)
		r.indexRead, r.index = true, parseIndex(data, r.idSize())
	}
	return r.index
}

// parseIndex reads versions 2 to 4 of gitformat-index(5), as far as they are valid.
// The entries point into data, which must not change.
func parseIndex(data []byte, idSize int) (entries []indexed) {
	if len(data) < 12 || string(data[:4]) != "DIRC" {
		return nil
	}
	const statSize, extended = 40, 0x4000
	packed, count := binary.BigEndian.Uint32(data[4:]) == 4, int(binary.BigEndian.Uint32(data[8:]))
	text, path, budget := unsafe.String(&data[0], len(data)), "", 4*len(data)
	entries = make([]indexed, 0, min(count, len(data)/(statSize+idSize)))
	for at := 12; len(entries) < count && at+statSize+idSize+4 < len(data); {
		name := at + statSize + idSize + 2
		if binary.BigEndian.Uint16(data[name-2:])&extended != 0 {
			name += 2
		}
		strip := len(path)
		if packed {
			rest := bytes.NewReader(data[name:])
			strip, name = int(readOffset(rest)), len(data)-rest.Len()
		}
		length := strings.IndexByte(text[name:], 0)
		if budget -= len(path); length < 0 || strip < 0 || strip > len(path) || budget < 0 {
			break
		}
		path = path[:len(path)-strip] + text[name:name+length]
		entries = append(entries, indexed{path, text[at+statSize:][:idSize], binary.BigEndian.Uint32(data[at+24:])})
		if packed {
			at = name + length + 1
		} else {
			at += (name - at + length + 8) &^ 7
		}
	}
	return entries
}

func (r *repo) entry(path string) (indexed, bool) {
	entries := r.entries()
	i, found := slices.BinarySearchFunc(entries, strings.TrimPrefix(path, r.top+"/"),
		func(e indexed, path string) int { return strings.Compare(e.path, path) })
	if !found {
		return indexed{}, false
	}
	return entries[i], true
}

func (r *repo) tracks(path string) bool {
	_, found := r.entry(path)
	return found
}

// holds reports whether the index has this very content at path. A run cannot
// bring that about for a file that it could not read.
func (r *repo) holds(path string, data []byte) bool {
	e, found := r.entry(path)
	return found && slices.Contains(r.blobIDs(data), e.id)
}

// staged returns the content that the index has at path.
func (r *repo) staged(path string) ([]byte, bool) {
	if e, found := r.entry(path); found {
		o, ok := r.object(e.id)
		return o.data, ok && o.kind == "blob" && len(o.data) > 0
	}
	return nil, false
}

// stores reports whether the repository has an object with v's content.
func (r *repo) stores(v version) bool {
	return slices.ContainsFunc(r.blobIDs([]byte(v.data)), func(id string) bool {
		_, ok := r.object(id)
		return ok
	})
}

func (r *repo) indexChangedSince(t time.Time) bool {
	if r.gitDir == "" {
		return false
	}
	s, _ := stat(r.gitDir + "/index")
	return s.changed >= t.Add(-20*time.Millisecond).UnixNano()
}

// findGitlinks searches the submodules that lie in folders that are left out, since
// "git status" runs git in each.
func (g *Guard) findGitlinks() {
	const gitlink = 0o160000
	done := map[*repo]bool{}
	for again := g.skipped; again; {
		again = false
		for top := range g.tops {
			r := g.repoAt(top)
			if done[r] {
				continue
			}
			done[r], again = true, true
			for _, e := range r.entries() {
				if e.mode == gitlink && filepath.IsLocal(e.path) {
					g.mark(filepath.Join(r.top, e.path, ".git"), mark{})
				}
			}
		}
		g.settle()
	}
}
