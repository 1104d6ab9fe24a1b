package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"stockgate/internal/common/number"
)

func TestVersion1StaysReadableAndIsWrittenTheSame(t *testing.T) {
	sample, err := os.ReadFile("testdata/v1.jsonl")
	must(t, err)
	records, torn := readAll(t, bytes.NewReader(sample))
	if len(records) != 4 || torn != 1 {
		t.Fatalf("got %d records and %d torn lines, want 4 and 1", len(records), torn)
	}
	if records[0].Change != number.Int(-1) || records[1].Inserted[0].ID != 1042 ||
		records[2].Change.String() != "-12345678901234567890.05" || records[3].Lost != 17 {
		t.Errorf("got %+v", records)
	}
	for _, r := range records {
		if line := appendRecord(nil, &r); !bytes.Contains(sample, line) {
			t.Errorf("the sample lacks %s", line)
		}
	}
	saved := "\ufeff" + strings.TrimSpace(strings.ReplaceAll(string(sample), "\n", "\r\n\r\n"))
	if again, torn := readAll(t, strings.NewReader(saved)); !reflect.DeepEqual(again, records) || torn != 1 {
		t.Errorf("with a BOM, CRLF and blank lines: got %+v and %d torn lines", again, torn)
	}
}

func TestUnknownVersionIsNamed(t *testing.T) {
	reader := NewReader(strings.NewReader("\n" + `{"v":2,"time":17}` + "\n" + `{"msg":"x"}` + "\n" + `{"v":1,"rows":5,"new":1}`))
	for _, want := range []string{"line 2 is in audit format version 2", "line 3 has no format version"} {
		_, err := reader.Next()
		if _, ok := errors.AsType[*VersionError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if record, err := reader.Next(); err != nil || record.Rows != 5 {
		t.Errorf("got %+v, %v", record, err)
	}
}

// fill sets about half of the fields under v, whatever they are, so that a
// field that is added to Record but not to its encoder fails the test.
func fill(random *rand.Rand, v reflect.Value) {
	alphabet := []rune("a <\"\\\n\x00\x1b\x7f\u009b\u2028\u202eé😀")
	switch target := v.Addr().Interface().(type) {
	case *time.Time:
		*target = time.Unix(random.Int64N(1<<32), random.Int64N(1e9)).UTC()
	case *number.Number:
		*target = number.Int(random.Int64N(5) - 2)
	case *bool:
		*target = true
	case *float64:
		*target = random.ExpFloat64()
	case *map[string]string:
		*target = map[string]string{"lock": "conflict"}
	case *[]Inserted:
		*target = []Inserted{{"shop.orders", random.Uint64()}}
	default:
		switch v.Kind() {
		case reflect.String:
			for range 1 + random.IntN(4) {
				v.SetString(v.String() + string(alphabet[random.IntN(len(alphabet))]))
			}
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(random, v.Elem())
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fill(random, v.Index(0))
		case reflect.Struct:
			for i := range v.NumField() {
				if random.IntN(2) == 0 {
					fill(random, v.Field(i))
				}
			}
		default:
			v.Set(reflect.ValueOf(random.Int32()).Convert(v.Type()))
		}
	}
}

func TestEncoderAgreesWithTheTags(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var record Record
		fill(random, reflect.ValueOf(&record).Elem())
		line := bytes.TrimSuffix(appendRecord(nil, &record), []byte{'\n'})
		reference, err := json.Marshal(record)
		var got, want map[string]any
		must(t, errors.Join(err, json.Unmarshal(line, &got), json.Unmarshal(reference, &want)))
		if !reflect.DeepEqual(got, want) || bytes.ContainsFunc(line, unicode.IsControl) {
			t.Fatalf("\n got %q\nwant %q", line, reference)
		}
	}
}

func TestBytesThatAreNotText(t *testing.T) {
	line := appendRecord(nil, &Record{Version: Version, Key: []string{"\x00\xff", "é"}, Statement: "a\xffb"})
	records, _ := readAll(t, bytes.NewReader(line))
	if !reflect.DeepEqual(records[0].Key, []string{"0x00ff", "é"}) || records[0].Statement != "a\ufffdb" {
		t.Errorf("got %s", line)
	}
}

func TestManualHasEveryField(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/commands.md")
	must(t, err)
	for field := range reflect.TypeFor[Record]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !bytes.Contains(manual, []byte("\n| `"+name+"` |")) {
			t.Errorf("docs/commands.md has no row for %s", name)
		}
	}
}
