package engine

import (
	"time"

	"stockgate/internal/common/audit"
)

const (
	// A checkout inserts its order and then lines, addresses and payments.
	keptIDs = 32
	idLife  = time.Minute
)

// insertedIDs has the ids that a connection has just inserted, by which an operator
// finds an order that was committed before a refusal.
type insertedIDs []insertedID

type insertedID struct {
	audit.Inserted
	at time.Time
}

func (n *insertedIDs) note(table string, id uint64) {
	if id != 0 {
		*n = append((*n)[max(len(*n)-keptIDs+1, 0):], insertedID{audit.Inserted{Table: table, ID: id}, time.Now()})
	}
}

// recent returns the ids, oldest first.
func (n insertedIDs) recent() (ids []audit.Inserted) {
	for _, id := range n {
		if time.Since(id.at) <= idLife {
			ids = append(ids, id.Inserted)
		}
	}
	return ids
}
