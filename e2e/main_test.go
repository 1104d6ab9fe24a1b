// Package e2e tests stockgate from outside, as an app and a DBA see it, on real
// MySQL, MariaDB and Redis servers.
package e2e

import (
	"testing"

	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
