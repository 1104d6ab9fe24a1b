package redis

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"stockgate/internal/common/config"
	"stockgate/lockmgr"
)

// These quote nothing, because a password with a stray character in it spills
// into the other parts of a URL.
var (
	errMalformed = errors.New("it is not a valid URL; in a password, percent-encode characters such as @ / ? # & % and space")
	errScheme    = errors.New("it must start with redis://, redis+sentinel://, redis+cluster://, " +
		"the same with rediss for TLS, or unix://")
	errOption = errors.New("it has an unknown or invalid option; in a password, write & as %26")
)

// sentinelReadTimeout is well under a call's deadline, because go-redis asks the other
// Sentinels only if the one in use has timed out while the call still has time.
const sentinelReadTimeout = 200 * time.Millisecond

// target is a URL as go-redis reads it, and the parts that go-redis does not know.
type target struct {
	url                       *url.URL
	topology                  string
	caFile, certFile, keyFile string
}

func newClient(rawURL string) (goredis.UniversalClient, error) {
	t, err := parseTarget(rawURL)
	if err != nil {
		return nil, err
	}
	switch t.topology {
	case "sentinel":
		return t.sentinelClient()
	case "cluster":
		return t.clusterClient()
	default:
		return t.singleClient()
	}
}

func parseTarget(rawURL string) (*target, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, errMalformed
	}
	t := &target{url: u}
	switch u.Scheme {
	case "redis", "redis+sentinel", "redis+cluster", "rediss", "rediss+sentinel", "rediss+cluster", "unix":
		u.Scheme, t.topology, _ = strings.Cut(u.Scheme, "+")
	default:
		return nil, errScheme
	}
	query, err := url.ParseQuery(u.RawQuery)
	spilled := u.Fragment != "" || strings.Contains(u.RawQuery, "@") || u.Scheme != "unix" && strings.Contains(u.Path, "@")
	if err != nil || spilled {
		return nil, errMalformed
	}
	if u.Scheme != "unix" && (u.Hostname() == "" || strings.Contains(u.Host, ",")) {
		return nil, errors.New("it must name one host; Sentinel and Cluster take more as addr=host:port options")
	}
	for name, value := range map[string]*string{"ca_file": &t.caFile, "cert_file": &t.certFile, "key_file": &t.keyFile} {
		*value = query.Get(name)
		query.Del(name)
	}
	u.RawQuery = query.Encode()
	return t, nil
}

// optionError passes on go-redis's complaint unless it could quote a piece of a password.
func (t *target) optionError(err error) error {
	if t.url.Query().Has("password") {
		return errOption
	}
	return err
}

func (t *target) singleClient() (goredis.UniversalClient, error) {
	o, err := goredis.ParseURL(t.url.String())
	if err != nil {
		return nil, t.optionError(err)
	}
	if err := t.loadCertificates(o.TLSConfig); err != nil {
		return nil, err
	}
	return newSingle(o), nil
}

// Open returns a client for one server. It does not wait for it.
func Open(server config.Backend) *goredis.Client {
	logging.Disable()
	return newSingle(&goredis.Options{Network: server.Address.Network, Addr: server.Address.Address,
		Username: server.User, Password: server.Password, TLSConfig: server.TLS})
}

func newSingle(o *goredis.Options) *goredis.Client {
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries = true, true, 1
	o.DialTimeout, o.ReadTimeout = orStoreTimeout(o.DialTimeout), orStoreTimeout(o.ReadTimeout)
	o.PoolSize = cmp.Or(o.PoolSize, lockmgr.StoreCalls)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return goredis.NewClient(o)
}

func (t *target) sentinelClient() (goredis.UniversalClient, error) {
	o, err := goredis.ParseFailoverURL(t.url.String())
	switch {
	case err != nil:
		return nil, t.optionError(err)
	case o.MasterName == "":
		return nil, errors.New("a Sentinel URL needs the option master_name")
	case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
		return nil, errors.New("locks live on the primary: remove replica_only, route_by_latency and route_randomly")
	}
	if err := t.loadCertificates(o.TLSConfig); err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries = true, true, 1
	o.DialTimeout, o.ReadTimeout = orStoreTimeout(o.DialTimeout), cmp.Or(o.ReadTimeout, sentinelReadTimeout)
	o.PoolSize = cmp.Or(o.PoolSize, lockmgr.StoreCalls)
	return goredis.NewFailoverClient(o), nil
}

func (t *target) clusterClient() (goredis.UniversalClient, error) {
	o, err := goredis.ParseClusterURL(t.url.String())
	if err != nil {
		return nil, t.optionError(err)
	}
	if database := strings.Trim(t.url.Path, "/"); database != "" && database != "0" {
		return nil, errors.New("a Cluster has only database 0")
	}
	if err := t.loadCertificates(o.TLSConfig); err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.DisableIdentity, o.DialerRetries = true, true, 1
	o.DialTimeout, o.ReadTimeout = orStoreTimeout(o.DialTimeout), orStoreTimeout(o.ReadTimeout)
	o.PoolSize = cmp.Or(o.PoolSize, lockmgr.StoreCalls)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	// A primary that is gone sends no redirect, so only a reload finds its successor.
	o.ClusterStateReloadInterval = time.Second
	return goredis.NewClusterClient(o), nil
}

func orStoreTimeout(d time.Duration) time.Duration { return cmp.Or(d, lockmgr.StoreTimeout) }

// loadCertificates adds the URL's files to secure, which is nil without TLS.
func (t *target) loadCertificates(secure *tls.Config) error {
	if secure == nil && t.caFile+t.certFile+t.keyFile != "" {
		return errors.New("ca_file, cert_file and key_file need TLS: start the URL with rediss")
	}
	if t.caFile != "" {
		pem, err := os.ReadFile(t.caFile)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s holds no PEM certificate", t.caFile)
		}
	}
	if (t.certFile == "") != (t.keyFile == "") {
		return errors.New("cert_file and key_file must be given together")
	}
	if t.certFile != "" {
		certificate, err := tls.LoadX509KeyPair(t.certFile, t.keyFile)
		if err != nil {
			return fmt.Errorf("cert_file and key_file: %w", err)
		}
		secure.Certificates = []tls.Certificate{certificate}
	}
	return nil
}
