package proxy

import (
	"time"

	"stockgate/internal/audit"
	"stockgate/internal/sqltext"
)

const (
	// A checkout inserts its order and then lines, addresses and payments.
	keptInserts = 32
	insertLife  = time.Minute
	// insertHead is enough of a statement to hold its table's name.
	insertHead = 256
)

// inserts has the ids that a connection has just inserted, by which an operator
// finds an order that was committed before a refusal.
type inserts struct {
	list []insert
	next int
}

type insert struct {
	head []byte
	id   uint64
	at   time.Time
}

func (n *inserts) note(text []byte, id uint64) {
	if id == 0 {
		return
	}
	if len(n.list) < keptInserts {
		n.list = append(n.list, insert{})
	}
	slot := &n.list[n.next%keptInserts]
	slot.head, slot.id, slot.at = append(slot.head[:0], text[:min(len(text), insertHead)]...), id, time.Now()
	n.next++
}

// recent returns the ids, oldest first.
func (n *inserts) recent(dialect sqltext.Dialect) (ids []audit.Inserted) {
	for i := n.next - len(n.list); i < n.next; i++ {
		slot := n.list[i%keptInserts]
		head := sqltext.Parse(slot.head, dialect)
		at := head.Find(head.All(), "insert", "replace") + 1 // MariaDB's drivers may put SET STATEMENT … FOR first
		for head.Is(at, "low_priority", "delayed", "high_priority", "ignore", "into") {
			at++
		}
		if time.Since(slot.at) > insertLife || !head.IsName(at) {
			continue
		}
		table := head.Name(at)
		if head.Is(at+1, ".") {
			table += "." + head.Name(at+2)
		}
		ids = append(ids, audit.Inserted{Table: table, ID: slot.id})
	}
	return ids
}
