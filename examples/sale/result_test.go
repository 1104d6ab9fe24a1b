package sale

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

func TestResultCountsEachOutcome(t *testing.T) {
	var got Result
	start := time.Now()
	for _, err := range []error{
		nil,
		ErrSoldOut,
		ErrAlreadyBought,
		&mysql.MySQLError{Number: 1213},
		&mysql.MySQLError{Number: 1644},
		fmt.Errorf("commit: %w", &mysql.MySQLError{Number: 1644}),
		&mysql.MySQLError{Number: 1146},
		mysql.ErrInvalidConn,
	} {
		got.add(Attempt{Units: 3, Start: start, End: start.Add(time.Second), Err: err})
	}
	want := Result{
		Orders: 1, Sold: 3, SoldOut: 1, AlreadyBought: 1, Failed: 2, FailedUnits: 6,
		Refused:   map[uint16]int{1213: 1, 1644: 2},
		Latencies: []time.Duration{time.Second},
	}
	if !reflect.DeepEqual(got, want) || got.Refusals() != 3 {
		t.Errorf("got %+v with %d refusals, want %+v with 3", got, got.Refusals(), want)
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	result := Result{Latencies: []time.Duration{40, 10, 30, 20}}
	for p, want := range map[float64]time.Duration{0: 10, 50: 20, 51: 30, 99: 40, 100: 40} {
		if got := result.Percentile(p); got != want {
			t.Errorf("p%v = %d, want %d", p, got, want)
		}
	}
	if got := (Result{}).Percentile(50); got != 0 {
		t.Errorf("p50 of no orders = %d, want 0", got)
	}
}
