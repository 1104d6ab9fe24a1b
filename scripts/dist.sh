#!/usr/bin/env bash
# Replaces dist/ with an archive for each OS/ARCH that is named, and their checksums.
#
#   dist.sh VERSION OS/ARCH...
#   dist.sh --files OS FOLDER    only copies what an archive has beside the binary
set -euo pipefail
cd "$(dirname "$0")/.."

copy_files() {
	local os=$1 to=$2
	mkdir -p "$to/examples/shops"
	cp -R README.md CHANGELOG.md CONTRIBUTING.md config.yaml docs "$to"
	cp -R examples/deploy "$to/examples"
	cp examples/shops/{opencart,openmage,prestashop,vendure,woocommerce,zencart}.yaml "$to/examples/shops"
	if [[ $os != linux ]]; then
		rm -r "$to/examples/deploy/compose" # its image needs a Linux binary
		return
	fi
	# An archive has no source, so its image takes the binary as it is.
	cat >"$to/Dockerfile" <<-EOF
		FROM alpine:3 AS build
		COPY stockgate /out/stockgate
		RUN mkdir /out/data

		$(sed -n '/^FROM scratch/,$p' Dockerfile)
	EOF
}

if [[ $1 == --files ]]; then
	copy_files "$2" "$3"
	exit
fi

version=$1
shift
if [[ ! $version =~ ^[[:alnum:]][[:alnum:].+_-]*$ ]]; then
	echo "\"$version\" cannot be a version. Outside a git checkout, give one: make dist VERSION=v1.2.3" >&2
	exit 1
fi

rm -rf dist
for platform in "$@"; do
	name=stockgate_${version}_${platform/\//_}
	copy_files "${platform%/*}" "dist/$name"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "dist/$name/stockgate" ./cmd/stockgate
	tar -C dist --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done
cd dist
shasum -a 256 -- *.tar.gz | tee SHA256SUMS
