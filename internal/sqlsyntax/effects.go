package sqlsyntax

import (
	"strings"

	"stockgate/internal/common/collect"
)

// repeatable has the built-in functions that have no side effect and give one value
// throughout a statement. Any other name may be a stored function.
var repeatable = WordSet(`all any some char interval match mod row value values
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

// SideEffect names the first thing in e that makes it unsafe to evaluate twice, or returns "".
// Assigned has the variables that the statement around it sets as it runs.
func (e *Expr) SideEffect(assigned map[string]bool) (effect string) {
	e.Find(func(e *Expr) bool {
		switch {
		case e.Op == Opaque:
			effect = "SQL that is not understood"
		case e.Applies(":="):
			effect = "an assignment to a variable"
		case e.Op == UserValue && assigned[e.Name]:
			effect = "a variable that the statement assigns"
		case e.Calls("nextval"), e.Op == Column && len(e.Path) > 1 && strings.EqualFold(e.Last(), "nextval"):
			effect = "a sequence"
		case e.Op != Function, e.Name == "last_insert_id" && len(e.Args) == 0:
		case len(e.Path) > 1 || !repeatable[e.Name] && !Aggregates[e.Name]:
			effect = e.Last() + "()"
		}
		return effect != ""
	})
	return effect
}

// Assigned returns the variables that e sets with :=.
func (e *Expr) Assigned() (variables map[string]bool) {
	e.Find(func(e *Expr) bool {
		for i := 0; e.Applies(":=") && i < len(e.Args)-1; i++ {
			// A variable that follows another operator is the last operand of that.
			target := e.Args[i]
			for target.Op == Operator {
				target = target.Args[len(target.Args)-1]
			}
			collect.Put(&variables, target.Name, true)
		}
		return false
	})
	return variables
}

// Conjuncts returns the conditions that must all hold for e to hold. E may be nil.
func (e *Expr) Conjuncts() (terms []*Expr) {
	e.Walk(func(e *Expr) bool {
		if !e.Applies("and") {
			terms = append(terms, e)
		}
		return e.Applies("and")
	})
	return terms
}

// Constant is a literal or a parameter of one token, with its sign.
type Constant struct {
	Token   int
	Negated bool
}

// Constant recognises an expression that is one constant. E may be nil.
func (e *Expr) Constant() (k Constant, ok bool) {
	for (e.Applies("neg") || e.Applies("+")) && len(e.Args) == 1 {
		k.Negated, e = k.Negated != (e.Name == "neg"), e.Args[0]
	}
	if e == nil || e.Op != Literal || e.Len() != 1 {
		return Constant{}, false
	}
	k.Token = e.From
	return k, true
}
