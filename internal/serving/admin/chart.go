package admin

import (
	"fmt"
	"strings"

	"stockgate/internal/serving/monitor"
)

// chart is a rule's history as SVG paths, in a box of 100 by 100.
type chart struct {
	// Top is the rate at the top of the box, and Latest the last whole second.
	Top                    uint64
	Latest                 monitor.Tally
	Sales, Refused, Harmed string
}

func newChart(seconds []monitor.Tally) chart {
	var peak uint64
	for _, t := range seconds {
		peak = max(peak, t.Sales, t.Refused, t.Harmed)
	}
	c := chart{Top: roundUp(peak), Latest: seconds[len(seconds)-1]}
	c.Sales = c.area(seconds, func(t monitor.Tally) uint64 { return t.Sales })
	c.Refused = c.area(seconds, func(t monitor.Tally) uint64 { return t.Refused })
	c.Harmed = c.area(seconds, func(t monitor.Tally) uint64 { return t.Harmed })
	return c
}

// Middle is the rate half-way up the box.
func (c chart) Middle() uint64 { return c.Top / 2 }

// area draws a hill for each run of seconds that are not zero. A line along
// the axis would look like a trickle of refusals, and hide the other series.
func (c chart) area(seconds []monitor.Tally, pick func(monitor.Tally) uint64) string {
	// The zeros around the history close its hills outside the box.
	values := make([]uint64, len(seconds)+2)
	for i, t := range seconds {
		values[i+1] = pick(t)
	}
	var path strings.Builder
	point := func(verb string, i int) {
		fmt.Fprintf(&path, "%s%.1f %.1f", verb, 100*float64(i-1)/float64(len(seconds)-1), 100-100*float64(values[i])/float64(c.Top))
	}
	for i := 1; i < len(values); i++ {
		if values[i-1] == 0 && values[i] > 0 {
			point("M", i-1)
		}
		if values[i-1] > 0 || values[i] > 0 {
			point("L", i)
		}
	}
	return path.String()
}

// roundUp returns a round number that is at least n and has a whole half.
func roundUp(n uint64) uint64 {
	for scale := uint64(1); ; scale *= 10 {
		for _, digit := range []uint64{2, 4, 6, 8, 10} {
			if digit*scale >= n {
				return digit * scale
			}
		}
	}
}
