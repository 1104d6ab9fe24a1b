package setup

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"

	"stockgate/internal/common/config"
)

// PasswordEnv is the environment variable with the password for a DSN that has none.
const PasswordEnv = "STOCKGATE_INIT_PASSWORD"

// errDSN repeats no part of the DSN, since in a malformed one any part may be the password.
var errDSN = errors.New("cannot read the DSN; write USER:PASSWORD@tcp(HOST:3306)/DATABASE, USER:PASSWORD@unix(PATH)/DATABASE " +
	"or mysql://USER:PASSWORD@HOST:3306/DATABASE, with ?tls=true or ?tls=skip-verify for TLS")

// Target is the database to protect, and an account that may read it.
type Target struct {
	config.Backend
	Database string
}

// ParseDSN reads the Go driver's form of a DSN, or a URL. Password serves if it has none.
func ParseDSN(dsn, password string) (Target, error) {
	parse := mysql.ParseDSN
	if strings.HasPrefix(dsn, "mysql://") || strings.HasPrefix(dsn, "mariadb://") {
		parse = parseURL
	}
	given, err := parse(dsn)
	if err != nil || given.User == "" || given.Net != "tcp" && given.Net != "unix" || strings.Contains(given.DBName, "@") {
		return Target{}, errDSN
	}
	if given.DBName == "" {
		return Target{}, errors.New("the DSN names no database; put the shop's after its last slash")
	}
	return Target{config.Backend{Address: config.Address{Network: given.Net, Address: given.Addr},
		User: given.User, Password: cmp.Or(given.Passwd, password), TLS: given.TLS}, given.DBName}, nil
}

func parseURL(dsn string) (*mysql.Config, error) {
	u, err := url.Parse(dsn)
	if err != nil || u.User == nil || strings.Contains(u.RawQuery+u.Fragment, "@") {
		return nil, errDSN
	}
	address := net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	given, err := mysql.ParseDSN("tcp(" + address + ")/?tls=" + url.QueryEscape(cmp.Or(u.Query().Get("tls"), "false")))
	if err != nil {
		return nil, err
	}
	given.User, given.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	given.Passwd, _ = u.User.Password()
	return given, nil
}
