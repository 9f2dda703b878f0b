// Package tree checks the checkout as a whole.
package tree

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const top = "../../../../"

func TestImportsRunOneWay(t *testing.T) {
	layers := []string{"cmd", "sandbox", "vault", "policy"}
	for i, layer := range layers {
		err := fs.WalkDir(os.DirFS(top), layer, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), top+path, nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range file.Imports {
				if parts := strings.Split(strings.Trim(spec.Path.Value, `"`), "/"); parts[0] == "paddock" && !slices.Contains(layers[i:], parts[1]) {
					t.Errorf("%s imports %s", path, spec.Path.Value)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestLinksResolve(t *testing.T) {
	links, headings := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	pages, _ := filepath.Glob(top + "docs/*.md")
	for _, page := range append(pages, top+"README.md", top+"SECURITY.md", top+"CHANGELOG.md") {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range links.FindAllStringSubmatch(string(content), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			anchors := []string{""}
			text, _ := os.ReadFile(target) // a folder has no headings
			for _, heading := range headings.FindAllStringSubmatch(string(text), -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			if _, err := os.Stat(target); err != nil || !slices.Contains(anchors, link[2]) {
				t.Errorf("%s: [%s leads nowhere", filepath.Base(page), link[0])
			}
		}
	}
}
