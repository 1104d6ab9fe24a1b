package catalog

import (
	"context"
	"errors"
)

// cluster returns the UUID of the server's Galera cluster, or "" if it is in none.
func (s *source) cluster(ctx context.Context) (string, error) {
	galera, err := s.pool.IsGalera(ctx)
	if err != nil || !galera {
		return "", err
	}
	rows, err := s.query(ctx, "SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'")
	if err != nil {
		return "", err
	}
	if len(rows) == 0 || rows[0][1].Text == "" {
		return "", errors.New("the Galera node has not joined its cluster")
	}
	return rows[0][1].Text, nil
}
