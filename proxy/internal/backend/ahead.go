package backend

import "cmp"

// A command of the proxy's costs no round trip if it goes out in front of another, and its reply is read in front of that one's.

// early is such a command.
type early struct {
	sent byte
	// read takes its reply. A Failure then takes the place of the later command's reply.
	read func() error
}

// postAhead buffers a command. The caller must go on to send one that has a reply, and read that.
func (c *Conn) postAhead(command []byte, read func() error) {
	c.Post(command)
	c.ahead = append(c.ahead, early{command[0], read})
}

func (c *Conn) readAhead() (failure error) {
	ahead, sent := c.ahead, c.sent
	c.ahead = nil
	for _, command := range ahead {
		c.sent = command.sent
		err := command.read()
		if Fatal(err) != nil {
			return err
		}
		failure = cmp.Or(failure, err)
	}
	c.sent = sent
	if failure == nil {
		return nil
	}
	if _, err := c.Discard(); Stops(err) { // a deadlock has rolled the transaction back, and the app must hear of that
		return err
	}
	return failure
}
