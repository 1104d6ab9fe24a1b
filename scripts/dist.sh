#!/usr/bin/env bash
# Replaces dist/ with an archive for each OS/ARCH that is named, and their checksums.
#
#   dist.sh VERSION OS/ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
shift
if [[ ! $version =~ ^[[:alnum:]][[:alnum:].+_-]*$ ]]; then
	echo "\"$version\" cannot be a version. Outside a git checkout, give one: make dist VERSION=v1.2.3" >&2
	exit 1
fi

rm -rf dist
for platform in "$@"; do
	name=stockgate_${version}_${platform/\//_}
	mkdir -p "dist/$name/examples"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "dist/$name/stockgate" ./cmd/stockgate
	cp -R README.md CHANGELOG.md config.yaml docs "dist/$name"
	cp -R examples/deploy examples/shops "dist/$name/examples"
	tar -C dist --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done
cd dist
shasum -a 256 -- *.tar.gz | tee SHA256SUMS
