package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"stockgate/internal/testbed"
)

const (
	opsAlerts = "../examples/deploy/alerts.yml"
	opsManual = "../docs/operations.md"
)

func opsMatches(t *testing.T, path, pattern string) [][]string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
	if matches == nil {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	return matches
}

func TestAdminMetricsMatchTheManualAndTheAlerts(t *testing.T) {
	t.Parallel()
	s := adminAutoShop(t, testbed.Databases(t)[0], "orders: shop.orders")
	_, scrape := adminGet(s.t, s.Proxy, "/metrics")
	if problems, err := promlint.New(strings.NewReader(scrape)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("Prometheus's linter finds %v (%v)", problems, err)
	}

	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape))
	must(t, err)
	var served, documented []string
	for name, family := range families {
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		if strings.HasPrefix(name, "stockgate_") {
			served = append(served, name+" "+strings.Join(labels, ", "))
		}
	}
	for _, row := range opsMatches(t, opsManual, "(?m)^\\| `(stockgate_\\w+)` \\|(.*?)\\|") {
		documented = append(documented, row[1]+" "+strings.TrimSpace(row[2]))
	}
	slices.Sort(served)
	if slices.Sort(documented); !slices.Equal(served, documented) {
		t.Errorf("served:\n%s\n\ndocumented:\n%s", strings.Join(served, "\n"), strings.Join(documented, "\n"))
	}

	// An alert on a name or a label value that does not exist is valid, and silent.
	for _, selector := range opsMatches(t, opsAlerts, `(stockgate_\w+)(?:\{(\w+)=~?"(.*?)"\})?`) {
		for value := range strings.SplitSeq(selector[3], "|") {
			series := `(?m)^` + selector[1] + `\b`
			if value != "" {
				series += `.*[{,]` + selector[2] + `="` + value + `"`
			}
			if !regexp.MustCompile(series).MatchString(scrape) {
				t.Errorf("the alerts use %s, but no series matches %s", selector[0], series)
			}
		}
	}
}

func TestAdminManualQuotesRealLogMessages(t *testing.T) {
	var code []byte
	for _, root := range []string{"../cmd", "../proxy", "../lockmgr", "../internal/common/audit", "../internal/engine", "../internal/serving"} {
		must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			code = append(code, text...)
			return err
		}))
	}
	table := opsMatches(t, opsManual, `\| Message \|.*\n(?:\|.*\n)+`)[0][0]
	for _, row := range strings.Split(table, "\n| `")[1:] {
		messages, _, _ := strings.Cut(row, "` |")
		for message := range strings.SplitSeq(messages, "`, `") {
			if !bytes.Contains(code, []byte(`("`+message+`"`)) {
				t.Errorf("nothing logs %q", message)
			}
		}
	}
}
