package checkpoint

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"paddock/policy/gitindex"
)

// parseIndex tries both hashes, since the file does not say which it uses.
// A split index is ok, but not whole.
func parseIndex(data []byte) (entries []gitindex.Entry, ok, whole bool) {
	for _, size := range []int{sha1.Size, sha256.Size} {
		entries, whole = gitindex.Parse(data, size)
		if entries != nil && len(entries) == int(binary.BigEndian.Uint32(data[8:])) {
			return entries, true, whole
		}
	}
	return nil, false, false
}

// sameStaging reports whether two index files differ only in their caches,
// which any "git status" rewrites.
func (r *reader) sameStaging(a, b entry) bool {
	if a.same(b) {
		return true
	}
	first, _, whole := parseIndex([]byte(r.text(a)))
	second, _, alsoWhole := parseIndex([]byte(r.text(b)))
	return whole && alsoWhole && slices.Equal(first, second)
}

// readTracked returns the sorted names in a repository's index.
func readTracked(gitDir string) (names []string, ok bool) {
	indexes := []string{"index"}
	for i := 0; i < len(indexes); i++ {
		data, err := readFile(path.Join(gitDir, indexes[i]))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		list, ok, _ := parseIndex(data)
		if !ok {
			return nil, false
		}
		for _, file := range list {
			names = append(names, file.Path)
		}
		if i == 0 { // core.splitIndex keeps most entries in a second file
			shared, _ := fs.Glob(os.DirFS(gitDir), "sharedindex.*")
			indexes = append(indexes, shared...)
		}
	}
	slices.Sort(names)
	return names, true
}
