package redisproxy

import (
	"cmp"
	"strconv"

	"github.com/redis/go-redis/v9"

	"stockgate/internal/common/number"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// script is the check inside the write. It runs a command if each value is a whole number within its window,
// and answers {1, the reply}. Otherwise it answers {0, each value}. Each key has six arguments: its field, what a
// missing value counts as, the window's ends, and the place in the command that gets the value plus a change.
const script = `
local command, held, fits = {unpack(ARGV, #KEYS * 6 + 1)}, {0}, true
for i, key in ipairs(KEYS) do
	local field, missing, low, high, at, change = unpack(ARGV, i * 6 - 5, i * 6)
	if field == '' then held[i + 1] = redis.pcall('GET', key) else held[i + 1] = redis.pcall('HGET', key, field) end
	local text = held[i + 1] or missing
	local n = type(text) == 'string' and #text <= 15 and text:find('^-?%d+$') and tonumber(text)
	fits = fits and n and n >= tonumber(low) and n <= tonumber(high)
	if fits and at ~= '' then command[tonumber(at)] = string.format('%d', n + tonumber(change)) end
end
if not fits then return held end
return {1, redis.pcall(unpack(command))}`

var scriptHash = redis.NewScript(script).Hash()

const (
	// Lua counts in doubles, and its stack holds 8,000 values.
	longestNumber    = 15
	mostScriptValues = 4000
	unbounded        = "1e18"
)

// runAtOnce carries out the verdicts in one round trip. It returns nothing if they need more care than the script takes.
func (c *conn) runAtOnce(w *writing) (resp.Reply, *rules.Refusal, error) {
	var slots []*slot
	var keys, windows []string
	for _, t := range w.targets {
		window, ok := t.window(t.at + w.value + 1)
		if !ok {
			return nil, nil, nil
		} else if window != nil {
			slots, keys, windows = append(slots, t.slot), append(keys, t.key), append(windows, window...)
		}
	}
	if keys == nil {
		replies, err := c.link.Ask(w.Raw)
		if err != nil {
			return nil, nil, err
		}
		return replies[0], nil, nil
	} else if len(w.Args) > mostScriptValues {
		return nil, nil, nil
	}
	args := append(append([]string{"EVALSHA", scriptHash, strconv.Itoa(len(keys))}, keys...), windows...)
	for _, arg := range w.Args {
		args = append(args, string(arg))
	}
	replies, err := c.link.Ask(resp.Encode(args...))
	if err == nil && replies[0].IsError("NOSCRIPT") {
		args[0], args[1] = "EVAL", script
		replies, err = c.link.Ask(resp.Encode(args...))
	}
	if err != nil {
		return nil, nil, err
	}
	switch answer := replies[0].Elements(); {
	case len(answer) == 2 && answer[0].Text() == "1":
		return answer[1], nil, nil
	case len(answer) == 1+len(slots) && len(slots) == len(w.targets):
		if held, failed := valuesIn(slots, answer[1:]); failed == nil {
			_, refusal := w.apply(held)
			return nil, refusal, nil
		}
	}
	return nil, nil, nil // the account may not run scripts, most likely
}

// window returns the script's arguments for a target whose value is at a place in its command, counted from 1.
// They are nil if the write is right whatever the key holds. Ok is false if the script cannot do it.
func (t *target) window(at int) (args []string, ok bool) {
	v, limits := t.Verdict, t.Limits
	var low, high number.Number
	var missing, place string
	switch {
	case !t.Rule.Enforced() || t.selfChecked:
		return nil, true
	case t.Absolute && !v.UsesBase():
		return nil, !t.inDoubt && !limits.Crossed(number.Number{}, t.Value)
	case t.refills() || v.Returns || v.Action == rules.Checked && limits.Crossed(v.Base, t.Value):
		return nil, false
	case v.Action == rules.Checked:
		if low, high = v.Base, v.Base; v.Base.IsNull() {
			return nil, false
		}
	case v.Delta.Sign() < 0 && !limits.Min.IsNull():
		low = limits.Min.Sub(v.Delta)
	case v.Delta.Sign() > 0 && !limits.Max.IsNull():
		high = limits.Max.Sub(v.Delta)
	case !t.Absolute:
		return nil, true
	}
	if t.Absolute && v.Action != rules.Checked {
		place = strconv.Itoa(at)
	}
	if !t.Absolute || v.Base.IsNull() {
		missing = "0"
	}
	text := func(n number.Number, null string) string {
		if n.IsNull() {
			return null
		}
		ok = ok && n.Scale() == 0 && len(n.String()) <= longestNumber
		return n.String()
	}
	ok = true
	args = []string{t.Rule.Field, missing, text(low, "-"+unbounded), text(high, unbounded), place, text(cmp.Or(v.Delta, number.Zero), "")}
	return args, ok
}
