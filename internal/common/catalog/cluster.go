package catalog

import (
	"cmp"
	"errors"
)

// cluster returns the UUID of the server's Galera cluster, or "" if it is in none.
func (s *source) cluster() string {
	galera := false
	if s.err == nil {
		galera, s.err = s.pool.IsGalera(s.ctx)
	}
	if !galera {
		return ""
	}
	if rows := s.query("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'"); rows != nil && rows[0][1].Text != "" {
		return rows[0][1].Text
	}
	s.err = cmp.Or(s.err, errors.New("the Galera node has not joined its cluster"))
	return ""
}
