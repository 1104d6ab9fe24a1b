package database

import "context"

// IsGalera reports whether the server is a node of a Galera cluster. It costs no round trip, since each login finds out.
func (p *Pool) IsGalera(ctx context.Context) (galera bool, err error) {
	err = p.run(ctx, func(_ context.Context, c *conn) error {
		galera = c.galera
		return nil
	})
	return galera, err
}

// followCluster makes reads on a Galera node wait for what the other nodes have committed.
func (c *conn) followCluster(ctx context.Context) error {
	rows, err := c.query(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('wsrep_on', 'wsrep_provider')")
	if err != nil {
		return err
	}
	settings := map[string]string{}
	for _, row := range rows {
		settings[row[0].Text] = row[1].Text
	}
	c.galera = settings["wsrep_on"] == "ON" && settings["wsrep_provider"] != "none"
	if c.galera {
		_, err = c.exec(ctx, "SET wsrep_sync_wait = 1")
	}
	return err
}
