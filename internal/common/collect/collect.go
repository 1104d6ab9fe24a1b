// Package collect has the few things to do with slices and maps that the standard library lacks.
package collect

import "slices"

// Map returns what f makes of each item. It is nil if there are none.
func Map[T, U any](items []T, f func(T) U) (made []U) {
	made = slices.Grow(made, len(items))
	for _, item := range items {
		made = append(made, f(item))
	}
	return made
}

// Where returns the items that pass a test, in a new slice. It is nil if none does.
func Where[T any](items []T, test func(T) bool) (passed []T) {
	for _, item := range items {
		if test(item) {
			passed = append(passed, item)
		}
	}
	return passed
}

// Latest appends an item, and drops the first if there are more than limit.
func Latest[T any](items []T, item T, limit int) []T {
	return append(items[max(len(items)+1-limit, 0):], item)
}

// Put sets a key in a map that may be nil.
func Put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// First returns the first item that passes a test, or the zero value.
func First[T any](items []T, test func(T) bool) (first T, found bool) {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return items[i], true
	}
	return first, false
}
