// Package manual tests the Markdown pages, in the repository and in a release archive.
package manual

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
)

var (
	codeBlock   = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	variable    = regexp.MustCompile(`\$\{(\w+)\}`)
	pemFile     = regexp.MustCompile(`[\w/-]+\.pem`)
)

func TestExamplesLoadAndLinksLeadSomewhere(t *testing.T) {
	t.Run("repository", func(t *testing.T) { checkPages(t, "../..") })
	for _, system := range []string{"linux", "darwin"} {
		t.Run(system+" archive", func(t *testing.T) {
			root := t.TempDir()
			if out, err := exec.Command("../../scripts/dist.sh", "--files", system, root).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			checkPages(t, root)
			if exists(root+"/examples/deploy/compose") && !exists(root+"/Dockerfile") {
				t.Error("the Compose example has no Dockerfile to build")
			}
		})
	}
}

func checkPages(t *testing.T, root string) {
	certs, err := testbed.NewCerts(t.TempDir())
	must(t, err)
	examples := 0
	must(t, filepath.WalkDir(root, func(page string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "node_modules":
			return fs.SkipDir
		case filepath.Ext(page) != ".md":
			return nil
		}
		checkLinks(t, page)
		for _, block := range codeBlock.FindAllStringSubmatch(read(t, page), -1) {
			if block[1] != "yaml" {
				continue
			}
			examples++
			if err := load(t, block[2], certs.Cert, certs.Key); err != nil {
				t.Errorf("%s: %v in:\n%s", page, err, block[2])
			}
		}
		return nil
	}))
	if examples == 0 {
		t.Error("no page has a YAML example")
	}
}

// load reads an example as serve would, with its variables set and real files for its certificates.
func load(t *testing.T, example, cert, key string) error {
	for _, name := range variable.FindAllStringSubmatch(example, -1) {
		t.Setenv(name[1], "example")
	}
	example = pemFile.ReplaceAllStringFunc(example, func(name string) string {
		if strings.HasSuffix(name, "key.pem") {
			return key
		}
		return cert
	})
	path := filepath.Join(t.TempDir(), "example.yaml")
	must(t, os.WriteFile(path, []byte(example), 0o600))
	_, err := config.Load(path)
	return err
}

func checkLinks(t *testing.T, page string) {
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
		if strings.Contains(match[1], "://") {
			continue
		}
		target := page
		file, anchor, _ := strings.Cut(match[1], "#")
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		if !exists(target) || anchor != "" && !hasAnchor(t, target, anchor) {
			t.Errorf("%s: the link to %s leads nowhere", page, match[1])
		}
	}
}

// hasAnchor derives anchors from headings as GitHub does.
func hasAnchor(t *testing.T, page, anchor string) bool {
	for _, title := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
