package redisproxy

import (
	"bytes"
	"regexp"
	"slices"

	"stockgate/internal/common/config"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// keyRule is a rule that is ready to be matched with keys.
type keyRule struct {
	*rules.Rule
	name   string
	limits rules.Limits
	// Any key that it covers starts with prefix, and matches pattern unless that is nil.
	prefix  []byte
	pattern *regexp.Regexp
}

// ruleSet is the key rules of one configuration.
type ruleSet struct {
	cfg *config.Config
	all []*keyRule
}

func newRuleSet(cfg *config.Config) *ruleSet {
	set := &ruleSet{cfg: cfg}
	for _, rule := range cfg.Keys {
		// With a step, a write is matched with its read whichever connection made that, so there is nothing to guess.
		if rule.Connections == rules.ByDriver && rule.HasStep() {
			rule.Connections = rules.Pooled
		}
		r := &keyRule{Rule: &rule, name: rule.Name()}
		r.limits.Min, _ = number.Parse(rule.Min.SQL) // the file has been checked
		r.limits.Max, _ = number.Parse(rule.Max.SQL)
		r.pattern, _ = rules.Glob(rule.Key)
		r.prefix = []byte(rule.Key)
		if i := bytes.IndexAny(r.prefix, `*?[\`); i >= 0 {
			if r.prefix = r.prefix[:i]; rule.Key[i:] == "*" {
				r.pattern = nil
			}
		}
		set.all = append(set.all, r)
	}
	return set
}

func (r *keyRule) covers(key []byte) bool {
	return bytes.HasPrefix(key, r.prefix) && (r.pattern == nil || r.pattern.Match(key))
}

// as returns the rule as it applies to an account.
func (r *keyRule) as(account string) *keyRule {
	if !slices.Contains(r.Exempt, account) {
		return r
	}
	own, rule := *r, *r.Rule
	own.Rule, rule.Mode = &rule, rules.Exempt
	return &own
}

// find returns the first rule on a string, or on a field of a hash.
func (s *ruleSet) find(key []byte, inHash bool, field []byte) *keyRule {
	for _, r := range s.all {
		if (r.Field != "") == inHash && r.Field == string(field) && r.covers(key) {
			return r
		}
	}
	return nil
}

func (r *keyRule) room(value number.Number) float64 { return r.limits.Room(value, 1, r.Direction()) }
