package check

import (
	"context"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
)

// checkErrorMessages provokes the error by which a guarded write fails. Its text says which guard it was.
func (c *checker) checkErrorMessages(ctx context.Context) error {
	const largest = "18446744073709551615"
	_, err := database.Query(ctx, c.pool, "SELECT "+largest+" + 1")
	if database.Code(err) != mysql.ER_DATA_OUT_OF_RANGE {
		return err
	}
	if !strings.Contains(err.Error(), largest) {
		c.addAt(Warning, "error_messages", "backend.address", "the server's errors have no text, so a refusal may give "+
			"the wrong reason, and an overflow of the app's own may pass for a refusal; set lc_messages_dir so that the server finds its errmsg.sys")
	}
	return nil
}
