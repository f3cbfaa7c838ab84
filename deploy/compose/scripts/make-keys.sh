#!/bin/sh
# make-keys.sh FOLDER: makes each key that is missing. Each service mounts only the subfolder that it needs,
# and runs as a user of its own, so the files themselves are readable by all.
set -eu
for file in callers/agent callers/operator prometheus/key grafana/password postgres/password s3/secret; do
  [ -d "$1/${file%/*}" ] || continue
  [ -s "$1/$file" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$1/$file"
  chmod 644 "$1/$file"
done
