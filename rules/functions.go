package rules

import (
	"strings"

	"stockgate/internal/sqlsyntax"
)

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

const aggregateNames = `avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min
	std stddev stddev_pop stddev_samp sum var_pop var_samp variance`

var aggregates = wordSet(aggregateNames)

// repeatable lists the words that may stand before a parenthesis in text that
// is evaluated twice: keywords, types, and built-in functions that have no side
// effect and give one value throughout a statement. Any other name may be a
// stored function.
var repeatable = wordSet(aggregateNames + `
	against all and any as between binary by case char character columns datetime dec decimal distinct div double else
	except exists float for from having in index interval intersect is join key lateral like match mod nchar not numeric
	of on or over partition path regexp rlike row select some straight_join then union using value values varchar
	when where with xor int bigint
	abs ceil ceiling conv crc32 exp floor greatest least ln log log10 log2 pi pow power round sign sqrt truncate
	acos asin atan atan2 cos cot degrees radians sin tan bit_count
	any_value cast coalesce convert default if ifnull isnull nullif nvl nvl2
	ascii bin bit_length char_length character_length concat concat_ws elt field find_in_set format from_base64 hex
	insert instr lcase left length locate lower lpad ltrim md5 mid octet_length ord position quote regexp_instr
	regexp_like regexp_replace regexp_substr repeat replace reverse right rpad rtrim sha sha1 sha2 soundex space strcmp
	substr substring substring_index to_base64 trim ucase unhex upper bin_to_uuid uuid_to_bin
	inet_aton inet_ntoa inet6_aton inet6_ntoa
	adddate addtime convert_tz curdate current_date current_time current_timestamp curtime date date_add date_format
	date_sub datediff day dayname dayofmonth dayofweek dayofyear extract from_days from_unixtime hour last_day localtime
	localtimestamp makedate maketime microsecond minute month monthname now quarter sec_to_time second str_to_date
	subdate subtime time time_format time_to_sec timediff timestamp timestampadd timestampdiff to_days to_seconds
	unix_timestamp utc_date utc_time utc_timestamp week weekday weekofyear year yearweek
	json_array json_contains json_contains_path json_extract json_insert json_keys json_length json_merge_patch
	json_object json_overlaps json_quote json_remove json_replace json_search json_set json_table json_type
	json_unquote json_valid json_value
	dense_rank first_value lag last_value lead nth_value ntile rank row_number
	connection_id current_user database schema user version`)

func lowerText(st *sqlsyntax.Statement, i int) string { return strings.ToLower(string(st.Text(i))) }

// sideEffect names the first thing in span that makes it unsafe to evaluate
// twice. It returns "" if there is none.
func sideEffect(st *sqlsyntax.Statement, span sqlsyntax.Span) string {
	for i := span.From; i < span.To; i++ {
		switch {
		case st.Is(i, ":="):
			return "an assignment to a variable"
		case st.Is(i, "next") && st.Is(i+1, "value"), st.Is(i-1, ".") && strings.EqualFold(st.Name(i), "nextval"):
			return "a sequence"
		case !st.IsName(i) || !st.Is(i+1, "("):
		case st.Is(i, "last_insert_id") && st.Is(i+2, ")"):
		case st.Is(st.Next(i+1), "as") && st.Is(st.Next(i+1)+1, "("): // the columns of a common table
		case st.Kind(i) == sqlsyntax.Name || !repeatable[lowerText(st, i)]:
			return st.Name(i) + "()"
		}
	}
	return ""
}

// variables is a set of user variables.
type variables map[string]bool

func variableName(st *sqlsyntax.Statement, i int) string {
	return strings.Trim(lowerText(st, i), "@`'\"")
}

// assignedVariables finds the variables that span sets with :=.
func assignedVariables(st *sqlsyntax.Statement, span sqlsyntax.Span) variables {
	found := variables{}
	for i := span.From; i < span.To; i++ {
		if st.Kind(i) == sqlsyntax.Variable && st.Is(i+1, ":=") {
			found[variableName(st, i)] = true
		}
	}
	return found
}

// effect is sideEffect in a statement that assigns these variables as it runs.
func (v variables) effect(st *sqlsyntax.Statement, span sqlsyntax.Span) string {
	effect := sideEffect(st, span)
	for i := span.From; effect == "" && len(v) > 0 && i < span.To; i++ {
		if st.Kind(i) == sqlsyntax.Variable && v[variableName(st, i)] {
			effect = "a variable that the statement assigns"
		}
	}
	return effect
}

// unrepeatable is the cause of a refusal for an effect, or "" if there is none.
func unrepeatable(subject, effect string) string {
	if effect == "" {
		return ""
	}
	return subject + " " + effect + ", which may have side effects or change from call to call"
}

// constantWords are the keywords that a constant expression may hold.
var constantWords = wordSet(`and as binary case char decimal div double else end false float int integer is mod not null
	or signed then true unsigned when current_timestamp current_date localtimestamp`)

// isConstant reports whether span has one value whatever the row.
func (p *planner) isConstant(span sqlsyntax.Span) bool {
	for i := span.From; i < span.To; i++ {
		if _, next := p.incomingAt(i); next > i {
			i = next - 1
			continue
		}
		introducer := p.Kind(i+1) == sqlsyntax.String || p.Kind(i+1) == sqlsyntax.Bits
		if p.IsSubquery(i) || p.IsName(i) && !p.Is(i+1, "(") && !introducer && !constantWords[lowerText(p.Statement, i)] {
			return false
		}
	}
	return true
}
