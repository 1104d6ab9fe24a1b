#!/usr/bin/env bash
# Installs what the Makefile's targets need, unless it is already there.
#
#   install.sh database|mariadb|redis|redis8|mysql|lint|clients|shops|haproxy|chromium...
#
#   install.sh zookeeper|galera|mysql-5.7|mysql-8.0|mysql-9...
#
# "database" is either server. The Makefile sets STOCKGATE_CACHE.
set -euo pipefail

cache=${STOCKGATE_CACHE:?run this through make}
lint_version=2.12.2
# The servers are looked for in the same places as internal/testbed does.
PATH=$PATH:/usr/sbin

say() { printf '%s\n' "$@" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
have_mariadb() { have mariadbd && have mariadb-install-db; }

have_mysql() {
	local program
	for program in ${STOCKGATE_MYSQLD:+"$STOCKGATE_MYSQLD"} mysqld /usr/sbin/mysqld "$cache/mysql/bin/mysqld"; do
		[[ $("$program" --version 2>/dev/null) == *" Ver 8.4."* ]] && return
		[[ -z ${STOCKGATE_MYSQLD:-} ]] || fail "STOCKGATE_MYSQLD=$program is not a MySQL 8.4 server."
	done
	return 1
}

# from_apt NAME PACKAGE...
from_apt() {
	local name=$1 sudo=()
	shift
	if ((EUID != 0)); then
		have sudo || fail "$name is not installed. Ask an administrator to run: apt-get install $*"
		sudo=(sudo)
	fi
	say "$name is not installed. Installing it with: ${sudo[*]:+sudo }apt-get install $*"
	"${sudo[@]}" apt-get update -qq
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends --no-remove "$@" >/dev/null
}

# from_system NAME BREW_FORMULA DEBIAN_PACKAGE...
from_system() {
	local name=$1 formula=$2
	shift 2
	if have apt-get; then
		from_apt "$name" "$@"
	elif have brew; then
		say "$name is not installed. Installing it with: brew install $formula"
		brew install "$formula"
	else
		fail "$name is not installed. Install it with your system's package manager, and run this again."
	fi
}

# from_conda_forge NAME FOLDER OTHERWISE PACKAGE...
from_conda_forge() {
	local name=$1 prefix=$cache/$2 otherwise=$3
	shift 3
	have micromamba || fail "$name is not installed. Do one of these, and run this again:" \
		"  - install micromamba (one file; see the Mamba manual, or 'brew install micromamba')," \
		"    which will then fetch $name from conda-forge into $prefix" \
		"  - $otherwise"
	say "$name is not installed. Installing it from conda-forge into $prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# The demo needs only the -core packages, which start no service and make no data folder.
install_database() { have_mariadb || have_mysql || from_system MariaDB mariadb mariadb-{server,client}-core; }

# The tests also need the client, and the authentication plugins that come with mariadbd-safe.
install_mariadb() {
	{ have_mariadb && have mariadb && have mariadbd-safe; } ||
		from_system "MariaDB with its plugins" mariadb mariadb-server mariadb-client
}

install_redis() { have redis-server || from_system Redis redis redis-server; }

# Debian's Redis lacks the newer commands, such as HGETEX and SET with IFNE.
install_redis8() {
	[[ -x $cache/redis-8/bin/redis-server ]] || from_conda_forge "Redis 8.8" redis-8 \
		"build Redis 8.8 yourself, so that there is a $cache/redis-8/bin/redis-server" redis-server=8.8
}

install_mysql() {
	have_mysql || from_conda_forge "MySQL 8.4" mysql \
		"install MySQL 8.4 yourself, and set STOCKGATE_MYSQLD to the path of its mysqld" \
		mysql-server=8.4 mysql-client=8.4
}

# conda-forge's build does not know its own version, so ask its package record.
have_lint() {
	compgen -G "$cache/lint/conda-meta/golangci-lint-$lint_version-*.json" >/dev/null ||
		[[ $(PATH=$cache/lint/bin:$PATH golangci-lint --version 2>/dev/null) == *" $lint_version "* ]]
}

install_lint() {
	have_lint || from_conda_forge "golangci-lint $lint_version" lint \
		"put golangci-lint $lint_version on PATH" "golangci-lint=$lint_version"
}

# The client tests use Debian's paths. A JDK or Node from elsewhere will do.
install_clients() {
	have apt-get || fail "The client tests need Debian or Ubuntu."
	local package missing=() node_app
	for package in php-cli php-mysql python3-pymysql python3-cryptography python3-mysqldb python3-django \
		libmariadb-java libhikaricp-java libslf4j-java sysbench php-redis python3-redis redis-tools; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	have javac || missing+=(default-jdk-headless)
	have npm || missing+=(npm)
	((${#missing[@]} == 0)) || from_apt "A client" "${missing[@]}"

	node_app=$(dirname "$0")/../e2e/clients/apps/node
	[[ $node_app/node_modules/.package-lock.json -nt $node_app/package-lock.json ]] ||
		(cd "$node_app" && npm ci --ignore-scripts --no-audit --no-fund)
}

# Vendure loads ES modules with require(), which Node.js does from 20.19 and 22.12 on.
have_node() { have npm && [[ $(node -p process.features.require_module 2>/dev/null) == true ]]; }

# Each version of Vendure goes in a folder of its own in the cache, where e2e/shops looks for it.
install_shops() {
	have_node || fail "The shop tests need npm, and Node.js 20.19, 22.12 or later. Put them on PATH, and run this again."
	local source version target
	for source in "$(dirname "$0")"/../e2e/shops/vendure/*/; do
		version=$(basename "$source")
		target=$cache/vendure/$version
		cmp -s "$source/package-lock.json" "$target/installed.json" && continue
		say "Vendure $version is not installed. Installing it with npm into $target"
		mkdir -p "$target"
		rm -f "$target/installed.json"
		cp "$source"/package{,-lock}.json "$target"
		(cd "$target" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
		cp "$source/package-lock.json" "$target/installed.json"
	done
}

install_chromium() { have chromium || from_system Chromium chromium chromium; }

install_haproxy() { have haproxy || from_system HAProxy haproxy haproxy; }

# internal/testbed runs Debian's jar, or Homebrew's script.
install_zookeeper() {
	{ have java && [[ -f /usr/share/java/zookeeper.jar ]]; } || have zkServer || from_system ZooKeeper zookeeper zookeeper
}

# internal/testbed uses Debian's path.
install_galera() {
	[[ ! -f /usr/lib/galera/libgalera_smm.so ]] || return 0
	have apt-get || fail "The Galera test needs Debian or Ubuntu."
	from_apt Galera galera-4
}

# install_other_mysql VERSION
install_other_mysql() {
	local package=mysql-server
	[[ $1 != 5.7 ]] || package=mysql # which was split later
	[[ -x $cache/mysql-$1/bin/mysqld ]] || from_conda_forge "MySQL $1" "mysql-$1" \
		"unpack MySQL $1 yourself, so that there is a $cache/mysql-$1/bin/mysqld" "$package=$1"
}

for what in "$@"; do
	case $what in
	zookeeper | galera) "install_$what" ;;
	mysql-5.7 | mysql-8.0 | mysql-9) install_other_mysql "${what#mysql-}" ;;
	database | mariadb | redis | redis8 | mysql | lint | clients | shops | haproxy | chromium) "install_$what" ;;
	*) fail "usage: install.sh database|mariadb|redis|redis8|mysql|lint|clients|shops|haproxy|chromium..." ;;
	esac
done
