package vault

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxDotenv bounds a dotenv file, and all its values once they are expanded.
const MaxDotenv = 1 << 20

const (
	digits    = "0123456789"
	letters   = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	nameChars = letters + digits + "_"
)

// Variable is one assignment of a dotenv file.
type Variable struct {
	Name, Value string
}

// Harmless reports whether the variable is plainly a setting, such as
// PORT=3000 or NODE_ENV=development, and no secret.
func (v Variable) Harmless() bool {
	value := strings.ToLower(v.Value)
	if value == "" || value == "true" || value == "false" {
		return true
	}
	name := strings.ToUpper(v.Name)
	for _, part := range []string{"KEY", "TOKEN", "SECRET", "PASS", "PW", "PIN", "AUTH", "CRED", "SALT", "SEED", "CODE", "OTP", "CVV"} {
		if strings.Contains(name, part) {
			return false
		}
	}
	if rest, ok := strings.CutPrefix(strings.Replace(value, "https://", "http://", 1), "http://"); ok {
		name, port, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(rest, "/"), "/api"), ":")
		return (name == "localhost" || name == "127.0.0.1") && len(port) <= 5 && only(port, digits)
	}
	return len(value) <= 5 && only(value, digits) || slices.Contains([]string{
		"yes", "no", "on", "off", "none", "null", "localhost", "127.0.0.1", "0.0.0.0", "utc",
		"development", "dev", "local", "test", "testing", "staging", "production", "prod",
		"trace", "debug", "verbose", "info", "warn", "warning", "error",
	}, value)
}

func only(s, chars string) bool { return strings.Trim(s, chars) == "" }

// span returns the length of the longest prefix of s made of chars.
func span(s, chars string) int { return len(s) - len(strings.TrimLeft(s, chars)) }

// ParseDotenv reads a dotenv file: NAME=value or "NAME: value" lines, with optional
// "export", comments, and quotes of three kinds that may span lines. A later assignment
// replaces an earlier one. Outside single quotes and backticks, $NAME, ${NAME}
// and ${NAME:-default} stand for an earlier variable of the file; a bare $NAME
// that names none is text, as in a password.
//
// The error names the first bad line and never quotes it. The variables of the
// good lines are returned with it.
func ParseDotenv(data []byte) ([]Variable, error) {
	if len(data) > MaxDotenv {
		return nil, errors.New("larger than 1 MiB")
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	p := dotenv{rest: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), index: map[string]int{}}
	var first error
	for line := 1; p.rest != ""; {
		before := p.rest
		if err := p.statement(); err != nil && first == nil {
			first = fmt.Errorf("line %d: %w", line, err)
		}
		line += strings.Count(before[:len(before)-len(p.rest)], "\n")
	}
	return p.variables, first
}

type dotenv struct {
	rest      string
	variables []Variable
	index     map[string]int
	expanded  int
}

// statement consumes one line, or more for a quoted value.
func (p *dotenv) statement() error {
	const blanks = " \t\u00a0"
	start := strings.TrimLeft(p.rest, blanks)
	var line string
	line, p.rest, _ = strings.Cut(start, "\n")
	if line == "" || line[0] == '#' {
		return nil
	}
	name, value, found := strings.Cut(line, "=")
	if before, after, ok := strings.Cut(line, ": "); ok && len(before) < len(name) && CheckName(before) == nil {
		name, value, found = before, after, true // Node's and Ruby's loaders take this form too
	}
	name = strings.TrimRight(name, blanks)
	if after, ok := strings.CutPrefix(name, "export"); ok && span(after, blanks) > 0 {
		name = strings.TrimLeft(after, blanks)
	}
	// The last line of an unquoted base64 block looks like "NAME==".
	if !found || CheckName(name) != nil || value == "=" {
		return errors.New("expected NAME=value; a value of several lines needs quotes")
	}
	var err error
	if bare := strings.TrimLeft(value, blanks); bare != "" && strings.Contains("\"'`", bare[:1]) {
		p.rest = start[len(line)-len(bare):]
		value, err = p.quoted()
	} else {
		value, _, _ = strings.Cut(value, " #")
		value, _, _ = strings.Cut(value, "\t#")
		value, err = p.expand(strings.Trim(value, blanks), "$")
	}
	if err != nil {
		return err
	}
	if strings.Contains(value, "\x00") {
		return errors.New("the value holds a NUL byte")
	}
	if at, seen := p.index[name]; seen {
		p.variables[at].Value = value
	} else {
		p.index[name] = len(p.variables)
		p.variables = append(p.variables, Variable{name, value})
	}
	return nil
}

// quoted consumes a quoted value and the rest of its last line.
func (p *dotenv) quoted() (string, error) {
	quote, body := p.rest[0], p.rest[1:]
	end := 0
	for ; end < len(body) && body[end] != quote; end++ {
		if body[end] == '\\' && quote == '"' {
			end++
		}
	}
	if end >= len(body) {
		p.rest = ""
		return "", errors.New("the quote is never closed")
	}
	var after string
	after, p.rest, _ = strings.Cut(body[end+1:], "\n")
	if after = strings.TrimSpace(after); after != "" && after[0] != '#' {
		return "", errors.New("text follows the closing quote; put the value in another kind of quotes")
	}
	if quote != '"' {
		return body[:end], nil
	}
	return p.expand(body[:end], `$"\nrt`)
}

// expand replaces references, and the backslash escapes of the given characters.
func (p *dotenv) expand(s, escapes string) (string, error) {
	var out strings.Builder
	for s != "" {
		piece, used := s[:1], 1
		if s[0] == '\\' && len(s) > 1 {
			if at := strings.IndexByte(escapes, s[1]); at >= 0 {
				piece, used = "$\"\\\n\r\t"[at:at+1], 2
			}
		} else if s[0] == '$' {
			var err error
			if piece, used, err = p.reference(s); err != nil {
				return "", err
			}
		}
		if p.expanded += len(piece); p.expanded > MaxDotenv {
			return "", errors.New("the values expand to more than 1 MiB")
		}
		out.WriteString(piece)
		s = s[used:]
	}
	return out.String(), nil
}

// reference returns what the "$" that begins s stands for, and its length in s.
func (p *dotenv) reference(s string) (string, int, error) {
	if !strings.HasPrefix(s, "${") {
		end := 1 + span(s[1:], nameChars)
		if at, set := p.index[s[1:end]]; set {
			return p.variables[at].Value, end, nil
		}
		return s[:end], end, nil
	}
	inner, _, closed := strings.Cut(s[2:], "}")
	name, fallback, hasFallback := strings.Cut(inner, ":-")
	at, set := p.index[name]
	switch {
	case !closed || !set && !hasFallback || strings.Contains(fallback, "$"):
		return "", 0, errors.New("a ${...} names no earlier variable of the file; write its value, or use single quotes to keep it as text")
	case set && p.variables[at].Value != "":
		return p.variables[at].Value, len(inner) + 3, nil
	default:
		return fallback, len(inner) + 3, nil
	}
}

// CheckName refuses what cannot name a secret's variable and file. It does not
// repeat the name, which may be a value typed in the wrong place.
func CheckName(name string) error {
	if name == "" || len(name) > 200 || !only(name[:1], letters+"_") || !only(name, nameChars+".-") {
		return errors.New("a secret's name is made of letters, digits and underscores, such as GH_TOKEN")
	}
	return nil
}

// FormatDotenv writes those of the variables that every loader and shell would
// read back alike.
func FormatDotenv(variables []Variable) []byte {
	var out []byte
	for _, v := range variables {
		if !strings.ContainsAny(v.Value, "'\r") {
			out = fmt.Appendf(out, "%s='%s'\n", v.Name, v.Value)
		}
	}
	return out
}
