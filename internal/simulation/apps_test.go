package simulation

import "time"

// visit is a request under way. Like the apps that need the proxy, it trusts what it reads. It gives up at its first error.
type visit struct {
	*request
	world *world
	clock *clock
	// conn is the connection that it holds, if it holds one.
	conn *conn
	open bool
	// seen has its latest read of each row.
	seen  map[rowID]int
	began time.Time
	ended time.Time
}

func (v *visit) run() {
	v.began = time.Now()
	if v.inTransaction {
		v.open = true
		v.send(statement{verb: begin}, 0)
	}
	done := v.readRows() && v.work()
	if v.inTransaction {
		done = v.finish(done && !v.rollsBack)
	}
	if done && v.savesRow {
		v.saveRows()
	}
	v.leave()
	v.ended = time.Now()
}

func (v *visit) readRows() bool {
	for _, verb := range v.reads {
		for _, row := range v.rows {
			r := v.send(statement{verb: verb, row: row, whole: v.whole}, 0)
			if r.err != "" {
				return false
			}
			v.seen[row] = r.value
		}
	}
	return true
}

func (v *visit) work() bool {
	if v.job == view {
		return true
	}
	v.clock.sleep(v.think)
	switch row := v.rows[0]; v.job {
	case buy:
		return v.buy()
	case edit:
		return v.change(row, 0)
	case recount:
		return v.recount(row)
	case overwrite:
		return v.set(row, v.units, 0)
	case book:
		return v.book(row)
	default:
		return v.change(row, v.units)
	}
}

func (v *visit) buy() bool {
	for _, row := range v.rows {
		if v.seen[row] < v.units {
			return false
		}
	}
	if v.world.orders {
		if v.send(statement{verb: insertOrder, row: v.rows[0]}, 0).err != "" {
			return false
		}
		v.clock.sleep(v.pay)
	}
	for _, row := range v.rows {
		if !v.change(row, -v.units) {
			return false
		}
	}
	return true
}

// change moves a row, in the request's own form of write.
func (v *visit) change(row rowID, by int) bool {
	st := statement{verb: v.write, row: row, value: by, base: v.seen[row]}
	if !st.verb.isMove() {
		st.value, st.whole = st.base+by, v.whole
	}
	r := v.send(st, by)
	return r.err == "" && (r.value > 0 || by == 0)
}

func (v *visit) set(row rowID, value int, by int) bool {
	return v.send(statement{verb: set, row: row, value: value, base: v.seen[row], whole: v.whole}, by).err == ""
}

// saveRows writes back the objects that the request has loaded, as it believes them to be after its takes.
func (v *visit) saveRows() {
	for _, row := range v.rows {
		v.seen[row] -= v.units
		v.set(row, v.seen[row], 0)
	}
}

// recount counts the shelf, which has what has been returned since the read, and corrects the books if they are too low.
func (v *visit) recount(row rowID) bool {
	count := v.world.server.committed(row) + v.units
	return count <= v.seen[row] || v.set(row, count, v.units)
}

// book takes a free seat, or frees one that is taken.
func (v *visit) book(row rowID) bool {
	if v.seen[row] != 0 {
		return v.set(row, 0, 0)
	}
	return v.set(row, v.units, 0)
}

func (v *visit) finish(commits bool) (committed bool) {
	v.open = false
	if !commits {
		v.send(statement{verb: rollback}, 0)
		return false
	}
	return v.send(statement{verb: commit}, 0).err == ""
}

// hasOwnConn reports whether the request opens a connection, and closes it at its end.
func (v *visit) hasOwnConn() bool {
	return v.account != app || v.world.style == fresh || v.needsNewConn()
}

// lends reports whether the request gives its connection back between transactions.
func (v *visit) lends() bool { return v.world.style.isPool() && !v.hasOwnConn() }

func (v *visit) send(st statement, by int) reply {
	if v.conn == nil {
		v.connect()
	}
	if v.pings {
		v.command(statement{verb: ping}, 0)
	}
	r := v.command(st, by)
	if v.lends() && !v.open {
		v.giveBack()
	}
	return r
}

func (v *visit) connect() {
	if v.hasOwnConn() {
		v.conn = v.world.newConn(v.proxy, firstOwnConn+v.number, v.account)
		return
	}
	v.conn = <-v.world.idle[v.proxy]
}

func (v *visit) giveBack() {
	v.world.idle[v.proxy] <- v.conn
	v.conn = nil
}

func (v *visit) leave() {
	switch {
	case v.conn == nil:
		return
	case v.hasOwnConn():
		v.command(statement{verb: disconnect}, 0)
		return
	case v.world.style == keptPinged:
		v.command(statement{verb: ping}, 0)
	case v.world.style == keptReset:
		v.command(statement{verb: reset}, 0)
	}
	v.giveBack()
}

func (v *visit) command(st statement, by int) reply {
	v.clock.hop()
	return v.world.send(&step{statement: st, by: by, request: v, conn: v.conn, clock: v.clock})
}
