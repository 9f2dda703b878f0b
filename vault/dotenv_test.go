package vault

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const dotenvSample = `# a comment
PLAIN=value
export EXPORTED = spaced out   # why
	INDENTED=1
EMPTY=
BLANK= # nothing
HASH=abc#def
DOLLAR=pa$SWORD$1$
ESCAPED=\$PLAIN
URL=postgres://u:${PLAIN}@h/$PLAIN?a=b
DEFAULT=${UNSET:-other}
SINGLE='$PLAIN \n "x" # y'
DOUBLE="a\nb \"c\" \\ \d $PLAIN" # z
TICK=` + "`it's \"so\"`" + `
WINDOWS=C:\new\table
PEM="one
two=
three"
ACCENT=café
COLON: a=b: c
PLAIN=last
`

var dotenvWanted = []Variable{
	{"PLAIN", "last"}, {"EXPORTED", "spaced out"}, {"INDENTED", "1"}, {"EMPTY", ""}, {"BLANK", ""}, {"HASH", "abc#def"},
	{"DOLLAR", "pa$SWORD$1$"}, {"ESCAPED", "$PLAIN"}, {"URL", "postgres://u:value@h/value?a=b"}, {"DEFAULT", "other"},
	{"SINGLE", `$PLAIN \n "x" # y`}, {"DOUBLE", "a\nb \"c\" \\ \\d value"}, {"TICK", `it's "so"`},
	{"WINDOWS", `C:\new\table`}, {"PEM", "one\ntwo=\nthree"}, {"ACCENT", "café"}, {"COLON", "a=b: c"},
}

func TestDotenvAsPeopleSaveIt(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(dotenvSample)
	for name, text := range map[string]string{
		"clean": dotenvSample, "crlf": strings.ReplaceAll(dotenvSample, "\n", "\r\n"), "bom": "\ufeff" + dotenvSample,
		"utf-16": wide, "no last newline": strings.TrimSpace(dotenvSample),
	} {
		if got, err := ParseDotenv([]byte(text)); err != nil || !slices.Equal(got, dotenvWanted) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDotenvErrorsNameTheLineAndQuoteNothing(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nhunter2\n":                         "line 2: expected NAME=value",
		"A=\"x\ny\"\nhunter2==\n":                "line 3: expected NAME=value",
		"A=1\n\nB=\"hunter2\n":                   "line 3: the quote is never closed",
		"A='hunter2'x\n":                         "line 1: text follows",
		"A=${hunter2}\n":                         "line 1: a ${...} names no earlier variable",
		"A=hunter2\x00\n":                        "line 1: the value holds a NUL",
		"A=x\n" + strings.Repeat("A=$A$A\n", 40): "expand to more than 1 MiB",
		strings.Repeat("#", MaxDotenv+1):         "larger than 1 MiB",
	} {
		if _, err := ParseDotenv([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestHarmless(t *testing.T) {
	for line, want := range map[string]bool{
		"PORT=3000": true, "NODE_ENV=development": true, "USE_AUTH=true": true, "API=http://localhost:8080/": true,
		"PIN=1234": false, "DB_PASSWORD=test": false, "ID=123456789": false, "NAME=hunter2": false,
		"API=http://user:pw@localhost": false, "HOOK=http://localhost:80/T0K3N": false,
	} {
		name, value, _ := strings.Cut(line, "=")
		if got := (Variable{name, value}).Harmless(); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

func FuzzDotenv(f *testing.F) {
	f.Add([]byte(dotenvSample))
	f.Fuzz(func(t *testing.T, data []byte) {
		variables, _ := ParseDotenv(data)
		again, err := ParseDotenv(FormatDotenv(variables))
		variables = slices.DeleteFunc(variables, func(v Variable) bool { return strings.ContainsAny(v.Value, "'\r") })
		if err != nil || !slices.Equal(again, variables) {
			t.Fatalf("%q reads back as %q, %v", variables, again, err)
		}
	})
}
