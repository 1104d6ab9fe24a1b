package redisproxy_test

import (
	"fmt"
	"strings"
	"testing"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

func TestASkippedWriteIsAuditedAsSkipped(t *testing.T) {
	for _, mode := range []string{"auto", "observe"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := siteOn(t, testbed.Redis8For(t), "- {key: 's:*', connections: dedicated, mode: "+mode+"}")
			want := setUnderEachCondition(t, s)
			got := auditedOutcomes(t, s.proxy)
			for key, outcome := range want {
				if audited := got["["+key+"]"]; audited != outcome {
					t.Errorf("%s: audited as %q, want %s", key, audited, outcome)
				}
			}
		})
	}
}

// auditedOutcomes stops a proxy, and returns the outcome of each key's last write.
func auditedOutcomes(t *testing.T, proxy *testbed.Proxy) map[string]audit.Outcome {
	if err := proxy.Stop(); err != nil {
		t.Fatal(err)
	}
	records, err := proxy.Audit()
	if err != nil {
		t.Fatal(err)
	}
	outcomes := map[string]audit.Outcome{}
	for _, record := range records {
		if record.Kind == audit.Write {
			outcomes[fmt.Sprint(record.Key)] = record.Outcome
		}
	}
	return outcomes
}

// setUnderEachCondition writes a key for each case, which its name describes. It returns what Redis did with each.
func setUnderEachCondition(t *testing.T, s site) map[string]audit.Outcome {
	app, db := dial(t, s.proxy.RedisAddr), dial(t, s.server.Addr)
	digest, other := strings.TrimPrefix(db.do("SET five 5; DIGEST five"), "+OK; $16 "), strings.Repeat("0", 16)
	outcomes := map[string]audit.Outcome{}
	for _, condition := range []string{
		"NX", "XX", "IFEQ 5", "IFEQ 5.0", "IFEQ GET", "IFNE 5", "IFNE 5.0", "IFNE NX",
		"IFDEQ " + strings.ToUpper(digest), "IFDEQ " + other, "IFDNE " + digest, "IFDNE " + other,
	} {
		for way, form := range []string{"%s", "%s GET", "MULTI; %s; EXEC", "MULTI; %s GET; SET s:last 1; EXEC"} {
			for _, before := range []string{"5", "missing"} {
				key := fmt.Sprintf("s:%s/%d/%s", strings.ReplaceAll(condition, " ", "_"), way, before)
				if before != "missing" {
					db.do("SET " + key + " " + before)
				}
				if replies := app.do(fmt.Sprintf(form, "SET "+key+" 9 "+condition)); strings.Contains(replies, "ERR") {
					t.Errorf("%s: %s", key, replies)
				}
				outcomes[key] = audit.NoMatch
				if db.do("GET "+key) == "$1 9" {
					outcomes[key] = audit.Committed
				}
			}
		}
	}
	return outcomes
}

func TestOnlyAWriteThatRunsCountsAgainstTheBounds(t *testing.T) {
	t.Parallel()
	siteOn(t, testbed.Redis8For(t), raceRules).play(t, `
		db: MSET s:1 0 s:2 2.50
		a: SET s:1 -1 IFNE 0 -> $-1
		a: SET s:1 -1 IFNE 0.0 -> `+bounds+`
		a: SET s:2 -1 IFEQ 2.50 -> `+bounds+`
		a: GET s:1; MULTI; SET s:1 100 IFNE 0; DECRBY s:1 2; EXEC -> $1 0; +OK; +QUEUED; +QUEUED; *2 `+bounds+`...
		b: MULTI; DEL s:1; SET s:1 -1 IFNE 0; EXEC -> +OK; +QUEUED; +QUEUED; *2 `+bounds+`...
		db: MGET s:1 s:2 -> *2 $1 0 $4 2.50`)
}
