#!/bin/sh
# with-keys.sh FOLDER COMMAND...: runs the command with the keys that the policy names in its environment.
set -eu
AGENT_KEY=$(cat "$1/callers/agent")
OPERATOR_KEY=$(cat "$1/callers/operator")
PROMETHEUS_KEY=$(cat "$1/prometheus/key")
export AGENT_KEY OPERATOR_KEY PROMETHEUS_KEY
if [ -s "$1/postgres/password" ]; then # only replicas mount these
  PGPASSWORD=$(cat "$1/postgres/password")
  AWS_SECRET_ACCESS_KEY=$(cat "$1/s3/secret")
  export PGPASSWORD AWS_SECRET_ACCESS_KEY
fi
shift
exec "$@"
