package login

import (
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// Client-side authentication plugins.
const (
	pluginNative      = mysql.AUTH_NATIVE_PASSWORD
	pluginCachingSHA2 = mysql.AUTH_CACHING_SHA2_PASSWORD
	pluginSHA256      = mysql.AUTH_SHA256_PASSWORD
	pluginEd25519     = mysql.AUTH_MARIADB_ED25519
	// pluginNone is no account's plugin, so the server answers it by naming the right one.
	pluginNone = "stockgate"
)

const (
	nextFactorHeader = 0x02
	// maxRounds is far above what three factors take, and keeps packet numbers from wrapping to a command's.
	maxRounds = 64
)

// discreet lists the plugins that prove a secret without revealing it, or
// whose password relayPassword protects. Any other may send it in clear.
var discreet = []string{
	pluginNative, pluginCachingSHA2, pluginSHA256, pluginEd25519, "parsec", "auth_gssapi_client",
	"authentication_kerberos_client", "authentication_ldap_sasl_client", "authentication_webauthn_client",
}

// exposes reports whether relaying plugin could put a password that arrived in private on plain TCP.
func (x *exchange) exposes(plugin string) bool {
	return x.clientPrivate() && !x.backendPrivate() && !slices.Contains(discreet, plugin)
}

// chooseFirstPlugin drops a proof sent up front that cannot be relayed as it
// is. The server then asks for what it needs, where authenticate can step in.
func (x *exchange) chooseFirstPlugin(q *request) {
	tooLong := len(q.proof) > 0xff && !q.has(mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
	if q.plugin == pluginSHA256 || tooLong || x.exposes(q.plugin) {
		q.plugin, q.proof = pluginNone, nil
	}
	x.plugin = q.plugin
}

// authenticate relays challenges and answers, and returns the server's OK without passing it on.
func (x *exchange) authenticate() ([]byte, error) {
	for range maxRounds {
		packet, err := readServer(x.Backend)
		switch {
		case err != nil:
			x.awaited = awaitsNothing
			return nil, err
		case packet[0] == mysql.OK_HEADER:
			return packet, nil
		case packet[0] == mysql.EOF_HEADER, packet[0] == nextFactorHeader && x.Capabilities&multiFactor != 0:
			err = x.relaySwitch(packet)
		case x.plugin == pluginCachingSHA2 && isMoreData(packet, mysql.CACHE_SHA2_FAST_AUTH):
			x.Client.WritePacket(packet)
		case x.plugin == pluginCachingSHA2 && isMoreData(packet, mysql.CACHE_SHA2_FULL_AUTH):
			err = x.relayPassword(packet)
		default:
			err = x.relayChallenge(packet)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, badHandshake("authentication does not come to an end")
}

func isMoreData(packet []byte, data byte) bool {
	return len(packet) == 2 && packet[0] == mysql.MORE_DATE_HEADER && packet[1] == data
}

// relaySwitch starts another plugin, in place of the client's choice or as a further factor.
func (x *exchange) relaySwitch(packet []byte) error {
	plugin, data := parseSwitch(packet)
	x.plugin, x.awaited = plugin, awaitsProof
	if len(data) >= nonceSize {
		x.nonce = data[:nonceSize]
	}
	switch {
	case x.exposes(plugin):
		return unsupported("the account's plugin %.64q would send its password in clear "+
			"from the proxy to the database server; set backend.tls", plugin)
	case plugin == pluginSHA256:
		return x.relayPassword(packet)
	}
	return x.relayChallenge(packet)
}

// relayChallenge passes on a packet of the server's, and the client's answer if it has one.
func (x *exchange) relayChallenge(packet []byte) error {
	x.awaited = awaitsProof
	if err := x.toClient(packet); err != nil {
		return err
	}
	if x.serverSpeaksNext() {
		return nil
	}
	answer, err := x.fromClient()
	if err != nil {
		return err
	}
	return x.toServer(answer)
}

// serverSpeaksNext waits for either peer. Only a plugin knows whose turn it
// is: SASL, for one, ends with data from the server that takes no answer.
func (x *exchange) serverSpeaksNext() bool {
	spoke := make(chan *wire.Conn, 2)
	for _, leg := range []*wire.Conn{x.Client, x.Backend} {
		go func() {
			if leg.Await(1) != nil && !time.Now().Before(x.deadline) {
				leg = x.Client // it is the one that we have been waiting for
			}
			spoke <- leg
		}()
	}
	first := <-spoke
	_ = x.Client.SetReadDeadline(time.Now())
	_ = x.Backend.SetReadDeadline(time.Now())
	<-spoke
	x.setDeadline(x.deadline)
	return first == x.Backend
}
