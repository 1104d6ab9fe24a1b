package e2e

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"stockgate/internal/testbed"
)

// truthConn is the direct connection that every script has.
const truthConn = "truth"

// raceScript is a parsed .race file.
type raceScript struct {
	only        scriptTags
	repeats     []scriptRepeat
	unprotected bool // some line is tagged for a run without the proxy

	setup                []scriptLine // one statement each
	accounts             []scriptLine
	rules, locks, config string
	conns                map[string]scriptConnSpec
	steps                []scriptStep
	auditHead            *scriptLine // nil when the script does not check the audit log
	audit                []scriptLine
}

type scriptRepeat struct {
	name   string
	values []string
}

type scriptConnSpec struct {
	proxy                  int // 1 to 3, or 0 for direct
	driver, account        string
	multi, foundRows, text bool
}

type scriptAction string

const (
	actSend       scriptAction = ":"
	actResume     scriptAction = "resumes"
	actDisconnect scriptAction = "disconnects"
	actPing       scriptAction = "pings"
	actReset      scriptAction = "resets"
	actSleep      scriptAction = "sleep"
	actRestart    scriptAction = "the proxy restarts"
)

type scriptStep struct {
	scriptLine
	action  scriptAction
	conn    string
	sql     string
	pause   time.Duration
	results []scriptLine
}

// want returns the first tagged result that fits the run, or else the untagged one.
func (s scriptStep) want(v scriptVariant) (want string) {
	for _, result := range s.results {
		if len(result.when) == 0 {
			want = result.text
		} else if result.when.hold(v) {
			return result.text
		}
	}
	return want
}

// scriptBlock is a line at the margin with the indented lines under it.
type scriptBlock struct {
	head scriptLine
	body []scriptLine
}

func scriptBlocks(lines []scriptLine) []scriptBlock {
	var blocks []scriptBlock
	var margin int
	for _, line := range lines {
		indent := len(line.text) - len(strings.TrimLeft(line.text, " \t"))
		if len(blocks) == 0 || indent <= margin {
			margin, line.text = indent, line.text[indent:]
			blocks = append(blocks, scriptBlock{head: line})
		} else {
			last := &blocks[len(blocks)-1]
			last.body = append(last.body, line)
		}
	}
	return blocks
}

func (b scriptBlock) yaml() string {
	var text strings.Builder
	for _, line := range b.body {
		text.WriteString(line.text + "\n")
	}
	return text.String()
}

func parseRaceScript(path, text string) (*raceScript, error) {
	var lines []scriptLine
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if trimmed := strings.TrimSpace(line); trimmed != "" && trimmed[0] != '#' {
			lines = append(lines, scriptLine{path: path, number: i + 1, text: strings.TrimRight(line, " \t\r")})
		}
	}
	s := &raceScript{conns: map[string]scriptConnSpec{truthConn: {}}}
	seen := map[string]bool{}
	for _, block := range scriptBlocks(lines) {
		name, value, _ := strings.Cut(block.head.text, ":")
		if seen[name] {
			return nil, block.head.errorf("a second %s", name)
		}
		seen[name] = true
		if err := s.parseBlock(name, strings.TrimSpace(value), block); err != nil {
			return nil, err
		}
	}
	if len(s.steps) == 0 || len(s.variants()) == 0 && testbed.MySQLVersion() == testbed.UsualMySQL {
		return nil, scriptLine{path: path, number: 1}.errorf("the script runs no step")
	}
	return s, s.checkWaits()
}

func (s *raceScript) parseBlock(name, value string, block scriptBlock) (err error) {
	variable, isRepeat := strings.CutPrefix(name, "repeat ")
	if inline := isRepeat || name == "only"; inline != (value != "") || inline && len(block.body) > 0 {
		return block.head.errorf("only and repeat take values on their line, and any other section indented lines below it")
	}
	if isRepeat {
		s.repeats = append(s.repeats, scriptRepeat{variable, strings.Fields(value)})
		return nil
	}
	switch name {
	case "only":
		s.only, err = s.parseTags(block.head, value)
	case "setup":
		s.setup, err = s.parseTagged(scriptStatements(block.body))
	case "accounts":
		s.accounts, err = s.parseTagged(block.body)
	case "rules":
		s.rules = block.yaml()
	case "locks":
		s.locks = block.yaml()
	case "config":
		s.config = block.yaml()
	case "connections":
		err = s.parseConns(block.body)
	case "steps":
		err = s.parseSteps(block.body)
	case "audit":
		s.auditHead = &block.head
		s.audit, err = s.parseTagged(block.body)
	default:
		err = block.head.errorf("unknown section %q", name)
	}
	return err
}

// scriptStatements joins lines into statements: one goes on while its lines are
// indented further, or close a bracket.
func scriptStatements(lines []scriptLine) []scriptLine {
	var statements []scriptLine
	for _, block := range scriptBlocks(lines) {
		text := strings.TrimRight(block.head.text+"\n"+block.yaml(), ";\n")
		if strings.HasPrefix(text, ")") && len(statements) > 0 {
			statements[len(statements)-1].text += "\n" + text
			continue
		}
		block.head.text = text
		statements = append(statements, block.head)
	}
	return statements
}

var scriptTagPrefix = regexp.MustCompile(`^\[([\w.|! -]+)\]\s+`)

// parseTagged trims each line and moves a leading [condition] into its when.
func (s *raceScript) parseTagged(lines []scriptLine) ([]scriptLine, error) {
	lines = slices.Clone(lines)
	for i := range lines {
		line := &lines[i]
		line.text = strings.TrimSpace(line.text)
		if match := scriptTagPrefix.FindStringSubmatch(line.text); match != nil {
			when, err := s.parseTags(*line, match[1])
			if err != nil {
				return nil, err
			}
			line.text, line.when = line.text[len(match[0]):], when
		}
	}
	return lines, nil
}

func (s *raceScript) parseTags(line scriptLine, text string) (scriptTags, error) {
	known := []string{string(testbed.MySQL), string(testbed.MariaDB), tagText, tagPrepared, tagUnprotected}
	for _, repeat := range s.repeats {
		known = append(known, repeat.values...)
	}
	for _, version := range testbed.MySQLVersions {
		known = append(known, versionTag(version))
	}
	var groups scriptTags
	for field := range strings.FieldsSeq(text) {
		group := strings.Split(field, "|")
		for _, tag := range group {
			if !slices.Contains(known, strings.TrimPrefix(tag, "!")) {
				return nil, line.errorf("unknown tag %q: want one of %s", tag, strings.Join(known, ", "))
			}
			s.unprotected = s.unprotected || tag == tagUnprotected
		}
		groups = append(groups, group)
	}
	return groups, nil
}

func (s *raceScript) parseConns(lines []scriptLine) error {
	for _, line := range lines {
		names, options, _ := strings.Cut(line.text, ":")
		spec := scriptConnSpec{proxy: 1}
		for option := range strings.FieldsSeq(options) {
			if !spec.set(option) {
				return line.errorf("unknown connection option %q", option)
			}
		}
		for name := range strings.SplitSeq(names, ",") {
			name = strings.TrimSpace(name)
			if _, taken := s.conns[name]; taken {
				return line.errorf("there is already a connection named %s", name)
			}
			s.conns[name] = spec
		}
	}
	return nil
}

func (c *scriptConnSpec) set(option string) bool {
	switch key, value, _ := strings.Cut(option, "="); {
	case option == "direct":
		c.proxy = 0
	case option == "proxy=1", option == "proxy=2", option == "proxy=3":
		c.proxy = int(value[0] - '0')
	case option == "multi":
		c.multi = true
	case option == "found_rows":
		c.foundRows = true
	case option == "text":
		c.text = true
	case key == "driver" && value != "":
		c.driver = value
	case key == "account" && value != "":
		c.account = value
	default:
		return false
	}
	return true
}

func (s *raceScript) parseSteps(lines []scriptLine) error {
	for _, block := range scriptBlocks(lines) {
		head, results := block.head, []scriptLine(nil)
		for _, line := range block.body {
			result, isResult := strings.CutPrefix(strings.TrimSpace(line.text), "->")
			switch {
			case isResult && result != "":
				line.text = result
				results = append(results, line)
			case isResult || len(results) > 0:
				return line.errorf("want -> and a result")
			default:
				head.text += "\n" + strings.TrimSpace(line.text)
			}
		}
		tagged, err := s.parseTagged(append([]scriptLine{head}, results...))
		if err != nil {
			return err
		}
		step := scriptStep{scriptLine: tagged[0], results: tagged[1:]}
		if err := cmp.Or(s.parseAction(&step), step.checkResults()); err != nil {
			return err
		}
		s.steps = append(s.steps, step)
	}
	return nil
}

var scriptActionSyntax = regexp.MustCompile(`(?s)^(\w+)(?::\s*(.+)| (resumes|disconnects|resets|pings))$`)

func (s *raceScript) parseAction(step *scriptStep) (err error) {
	if pause, ok := strings.CutPrefix(step.text, "sleep "); ok {
		step.action = actSleep
		if step.pause, err = time.ParseDuration(pause); err != nil {
			return step.errorf("%w", err)
		}
		return nil
	}
	if step.text == string(actRestart) {
		step.action = actRestart
		return nil
	}
	match := scriptActionSyntax.FindStringSubmatch(step.text)
	if match == nil {
		return step.errorf("want NAME: SQL, NAME resumes, NAME disconnects, NAME resets, NAME pings or sleep DURATION")
	}
	step.conn, step.sql, step.action = match[1], match[2], cmp.Or(scriptAction(match[3]), actSend)
	if _, ok := s.conns[step.conn]; !ok {
		return step.errorf("no connection named %s", step.conn)
	}
	return nil
}

// checkResults refuses results that no run would compare.
func (s scriptStep) checkResults() error {
	untagged := 0
	for _, result := range s.results {
		if len(result.when) == 0 {
			untagged++
		}
		switch {
		case s.action == actSleep || s.action == actDisconnect:
			return result.errorf("this step has no result")
		case untagged > 1:
			return result.errorf("a second result needs a [tag]; rows go on one line, with ; between them")
		}
	}
	return nil
}

// checkWaits makes sure that in every run each wait is ended, and that each
// resumes ends one in some run.
func (s *raceScript) checkWaits() error {
	used := map[int]bool{}
	for _, v := range s.variants() {
		waiting := map[string]scriptStep{}
		for _, step := range s.steps {
			if !step.when.hold(v) {
				continue
			}
			earlier, waits := waiting[step.conn]
			switch {
			case step.action == actResume || step.action == actDisconnect:
				used[step.number] = used[step.number] || waits
				delete(waiting, step.conn)
			case waits:
				return step.errorf("%s still waits at line %d", step.conn, earlier.number)
			case step.want(v) == resultWaits:
				waiting[step.conn] = step
			}
		}
		for _, step := range waiting {
			return step.errorf("%s never resumes or disconnects", step.conn)
		}
	}
	for _, step := range s.steps {
		if step.action == actResume && !used[step.number] && testbed.MySQLVersion() == testbed.UsualMySQL {
			return step.errorf("%s does not wait", step.conn)
		}
	}
	return nil
}
