#!/usr/bin/env bash
# dbench replays a file server's load, and checks the outcome of each call.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs dbench getfattr
begin "$(pick 256 1024)"

# dbench deletes its files when it ends, so a bystander shows that it harmed nothing else.
cp -r /usr/include/linux/netfilter bystander
cp -a bystander "$scratch/bystander"
quietly dbench --directory "$mnt" --timelimit "$(pick 2 60)" --xattr "$(pick 2 8)"
report=$(cat "$scratch/output")
expect_in "dbench's report" "$report" Throughput
# It takes a semaphore with the id 0 for a failure, and goes on.
! grep -v 'barrier semaphore' <<<"$report" | grep -E 'ERROR|failed' || die "dbench met errors"

remount
expect_same_trees "$scratch/bystander" bystander
finish
