package sale

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"
)

// The MySQL errors that count as refusals: after one of them, the order was not placed.
const (
	CodeDuplicate uint16 = 1062
	CodeConflict  uint16 = 1213
	CodeRejected  uint16 = 1644
)

// Outcome is what a buyer was told.
type Outcome int

// The outcomes of an attempt.
const (
	Sold Outcome = iota
	SoldOut
	AlreadyBought
	Refused
	Failed // any other error, after which the buyer cannot know whether it bought
)

// Attempt is one order and how it ended.
type Attempt struct {
	Buyer, Customer, Units int
	Start, End             time.Time
	Err                    error
}

// Code is the number of the MySQL error that ended the attempt, or 0.
func (a Attempt) Code() uint16 { return Code(a.Err) }

// Code is the number of a MySQL error, or 0 for any other.
func Code(err error) uint16 {
	if err, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return err.Number
	}
	return 0
}

// Outcome classifies the attempt's error.
func (a Attempt) Outcome() Outcome {
	switch {
	case a.Err == nil:
		return Sold
	case errors.Is(a.Err, ErrSoldOut):
		return SoldOut
	case errors.Is(a.Err, ErrAlreadyBought):
		return AlreadyBought
	case slices.Contains([]uint16{CodeDuplicate, CodeConflict, CodeRejected}, a.Code()):
		return Refused
	}
	return Failed
}

// Result counts what the buyers of a sale were told.
type Result struct {
	// Orders counts the attempts that succeeded, and Sold their units.
	Orders, Sold int
	// SoldOut and AlreadyBought count the attempts that the app itself turned away.
	SoldOut, AlreadyBought int
	// Refused counts attempts by MySQL error code.
	Refused map[uint16]int
	// Failed counts the attempts whose outcome is unknown, and FailedUnits their units.
	Failed, FailedUnits int
	// Latencies has the duration of each successful order.
	Latencies []time.Duration
	Elapsed   time.Duration
}

func (r *Result) add(a Attempt) {
	switch a.Outcome() {
	case Sold:
		r.Orders++
		r.Sold += a.Units
		r.Latencies = append(r.Latencies, a.End.Sub(a.Start))
	case SoldOut:
		r.SoldOut++
	case AlreadyBought:
		r.AlreadyBought++
	case Refused:
		if r.Refused == nil {
			r.Refused = map[uint16]int{}
		}
		r.Refused[a.Code()]++
	case Failed:
		r.Failed++
		r.FailedUnits += a.Units
	}
}

// Refusals is the number of refused attempts, whatever their code.
func (r Result) Refusals() int {
	total := 0
	for _, count := range r.Refused {
		total += count
	}
	return total
}

// Rate is the successful orders a second.
func (r Result) Rate() float64 {
	if r.Orders == 0 {
		return 0
	}
	return float64(r.Orders) / r.Elapsed.Seconds()
}

// Percentile is the latency that p percent of the successful orders stayed within,
// or 0 if there were none.
func (r Result) Percentile(p float64) time.Duration {
	if len(r.Latencies) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(r.Latencies))
	rank := int(math.Ceil(p * float64(len(sorted)) / 100))
	return sorted[min(max(rank, 1), len(sorted))-1]
}
