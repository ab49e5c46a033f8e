#!/bin/sh
# Builds cmd/Dockerfile for several architectures, as one OCI archive. `make image` calls it.
set -eu
builder=$1 image=$2 context=$4 archive=$5
platforms=$(printf 'linux/%s,' $3 | sed 's/,$//')
dockerfile=$(dirname "$0")/Dockerfile
rm -f "$archive"

case $builder in
*docker)
	"$builder" buildx build --platform "$platforms" --provenance=false --file "$dockerfile" --tag "$image" \
		--output "type=oci,dest=$archive" "$context"
	;;
*)
	# A store of its own needs no privileges, and leaves the user's images alone.
	store=$(mktemp -d)
	trap 'rm -rf "$store"' EXIT
	run() { "$builder" --root "$store/root" --runroot "$store/run" --storage-driver vfs "$@"; }
	run build --pull-never --platform "$platforms" --file "$dockerfile" --manifest "$image" "$context"
	run manifest push --all "$image" "oci-archive:$archive:$image"
	;;
esac
echo "Wrote $image to $archive"
