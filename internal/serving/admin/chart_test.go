package admin

import (
	"testing"

	"stockgate/internal/serving/monitor"
)

func TestChartDrawsOnlyWhatHappened(t *testing.T) {
	c := newChart([]monitor.Tally{{Sales: 3}, {}, {}, {Sales: 4}, {Sales: 2, Refused: 1}})
	want := chart{Top: 4, Latest: c.Latest,
		Sales:   "M-25.0 100.0L0.0 25.0L25.0 100.0" + "M50.0 100.0L75.0 0.0L100.0 50.0L125.0 100.0",
		Refused: "M75.0 100.0L100.0 75.0L125.0 100.0"}
	if c != want {
		t.Errorf("got %+v, want %+v", c, want)
	}
}
