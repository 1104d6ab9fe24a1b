package check

import (
	"context"
	"fmt"

	"stockgate/internal/common/plain"
	"stockgate/redisproxy"
)

// checkKeys reaches Redis, and looks at the keys under each rule. It reports whether it got through.
func (c *checker) checkKeys(ctx context.Context) bool {
	if c.addProblems("backend", c.step(ctx, func(ctx context.Context) error { return redisproxy.Verify(ctx, c.cfg) })) {
		return false
	}
	var surveys []redisproxy.Survey
	if !c.NoScan {
		if err := c.step(ctx, func(ctx context.Context) (err error) { surveys, err = redisproxy.SurveyKeys(ctx, c.cfg); return err }); err != nil {
			c.addAt(Warning, "not_scanned", "redis", "redis: the keys could not be read: "+err.Error())
		}
	}
	for i, found := range surveys {
		warn := func(code, cause string) {
			c.add(Warning, code, c.cfg.Source.KeyProblem(i, c.cfg.Keys[i].Name()+": "+cause))
		}
		if found.Numbers+found.Texts == 0 {
			warn("no_rows", "no key in database 0 has such a value; look at the pattern's letter case and prefix, and set field for a hash")
		}
		if found.OutOfBounds > 0 {
			warn("out_of_bounds", fmt.Sprintf("%s out of bounds already, such as %q", plain.Count(found.OutOfBounds, "key"), found.SomeOut))
		}
		if found.Texts > 0 {
			warn("not_a_number", fmt.Sprintf("%s with no plain number, such as %q; text and serialized values are not protected", plain.Count(found.Texts, "key"), found.SomeText))
		}
	}
	return true
}
