// Package simulation runs the real engine and lock manager against a model of a server, under a virtual clock.
// It has only tests. A seed gives one scenario and one schedule:
//
//	scenario → apps → front end → engine → lock manager → a store that can fail
//	                      ↓
//	                   server
//
// After each schedule the checks compare what happened with the guarantees and the promises. The cases that
// the wire cannot tell apart are all in limits_test.go. A seed that fails is cut down to the requests that
// matter, and printed as a race script for e2e/races.
//
//	go test ./internal/simulation                        5,000 schedules
//	go test ./internal/simulation -schedules 100000      more; make simulate runs a million
//	go test ./internal/simulation -v -seed 7 -script     one, with its script even if it passes
//	go test ./internal/simulation -all                   a line for each seed that fails
package simulation
