package admin

import (
	"fmt"
	"strings"

	"stockgate/internal/monitor"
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

// area is empty for a series of zeros, whose line would hide the axis.
func (c chart) area(seconds []monitor.Tally, pick func(monitor.Tally) uint64) string {
	var points strings.Builder
	var sum uint64
	for i, t := range seconds {
		sum += pick(t)
		fmt.Fprintf(&points, "L%.1f %.1f", 100*float64(i)/float64(len(seconds)-1), 100-100*float64(pick(t))/float64(c.Top))
	}
	if sum == 0 {
		return ""
	}
	return "M-1 100H0" + points.String() + "H101V110H-1Z"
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
