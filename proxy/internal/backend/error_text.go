package backend

import (
	"strconv"
	"strings"
)

// ErrorText returns the message of the last statement's error, readable as ASCII. With results in
// utf16 and the like, the server cuts the packet's text at its first zero byte, but SHOW ERRORS has it all.
func (c *Conn) ErrorText(failure *Failure) (string, error) {
	switch c.ResultCharset {
	case "ucs2", "utf16", "utf16le", "utf32":
	default:
		return failure.Message, nil
	}
	narrow := strings.NewReplacer("\x00", "").Replace
	listed, err := c.query("SHOW ERRORS LIMIT 10")
	for _, row := range listed.Rows {
		if len(row) == 3 && narrow(string(row[1])) == strconv.Itoa(int(failure.Code)) {
			return narrow(string(row[2])), nil
		}
	}
	return failure.Message, Fatal(err)
}
