package baseless

import "time"

// generations is a map that forgets an entry after one to two Horizons, or sooner if there are many.
type generations[K comparable, V unused | taken | account] struct {
	young, old map[K]*V
	began      time.Time
}

func (g *generations[K, V]) age(now time.Time) {
	if now.Sub(g.began) > 2*Horizon {
		g.young = nil
	}
	if g.young == nil || now.Sub(g.began) > Horizon || len(g.young) >= generationRows {
		g.young, g.old, g.began = map[K]*V{}, g.young, now
	}
}

// find returns nil if there is no entry.
func (g *generations[K, V]) find(key K, now time.Time) *V {
	if g.age(now); g.young[key] != nil {
		return g.young[key]
	}
	return g.old[key]
}

// carry returns an entry, which it makes if there is none, and keeps it for another generation.
func (g *generations[K, V]) carry(key K, now time.Time) *V {
	v := g.find(key, now)
	if v == nil {
		v = new(V)
	}
	g.young[key] = v
	return v
}

func (g *generations[K, V]) remove(key K) {
	delete(g.young, key)
	delete(g.old, key)
}
