package checkpoint

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A staged file is an entry of git's index, less its stat cache.
type staged struct {
	name  string
	state string // mode, object and stage
}

// parseIndex reads versions 2 to 4 of gitformat-index(5). The file does not say
// which hash it uses, but only the right size makes the name lengths agree.
func parseIndex(data []byte) (list []staged, ok bool) {
	if len(data) < 12 || string(data[:4]) != "DIRC" {
		return nil, false
	}
	format, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if list, ok = parseStaged(data[12:], format, count, 20); !ok {
		list, ok = parseStaged(data[12:], format, count, 32)
	}
	return list, ok && format >= 2 && format <= 4
}

func parseStaged(data []byte, format, count uint32, hashSize int) ([]staged, bool) {
	const statSize, extended, longName = 40, 0x4000, 0xfff
	list := make([]staged, 0, min(int(count), len(data)/64))
	var previous string
	var total int
	for range count {
		at := statSize + hashSize + 2
		if len(data) < at+4 {
			return nil, false
		}
		flags := binary.BigEndian.Uint16(data[at-2:])
		if flags&extended != 0 {
			at += 2
		}
		var prefix string
		if format == 4 { // the name follows a count of bytes to drop from the previous one
			drop := int(data[at] & 0x7f)
			if at++; data[at-1] >= 0x80 {
				drop = (drop+1)<<7 | int(data[at])
				at++
			}
			if drop > len(previous) {
				return nil, false
			}
			prefix = previous[:len(previous)-drop]
		}
		rest, _, found := bytes.Cut(data[at:], []byte{0})
		previous = prefix + string(rest)
		next := at + len(rest) + 1
		if format < 4 {
			next = (next + 7) &^ 7
		}
		total += len(previous)
		if !found || next > len(data) || int(flags&longName) != min(len(previous), longName) || total > 2*maxParsed {
			return nil, false
		}
		list = append(list, staged{previous, string(data[24:28]) + string(data[statSize:statSize+hashSize+1])})
		data = data[next:]
	}
	return list, true
}

// sameStaging reports whether two index files differ only in their caches,
// which any "git status" rewrites.
func (r *reader) sameStaging(a, b entry) bool {
	if a.same(b) {
		return true
	}
	first, ok1 := parseIndex([]byte(r.text(a)))
	second, ok2 := parseIndex([]byte(r.text(b)))
	return ok1 && ok2 && slices.Equal(first, second)
}
