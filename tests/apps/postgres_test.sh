#!/usr/bin/env bash
# PostgreSQL runs pgbench, stops without a checkpoint, and recovers after a remount.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
needs initdb pgbench pg_amcheck
begin "$(pick 256 2048)"
clients=4 transactions=$(pick 100 10000)

# The server refuses to run as root. It listens only on a socket in its own folder, on the mount.
mkdir -m 700 data
as_owner=()
if ((EUID == 0)); then
  chown nobody data
  as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
pg() { "${as_owner[@]}" env -i PATH="$PATH" PG{DATA,HOST}="$mnt/data" PGDATABASE=postgres "$@"; }
start() { quietly pg pg_ctl start --log data/log -o "-c listen_addresses= -k $mnt/data"; }
stop_servers() { [[ ! -e $mnt/data/postmaster.pid ]] || pg pg_ctl stop --silent --mode immediate; }

quietly pg initdb --data-checksums --auth trust --wal-segsize "$(pick 1 16)"
start
quietly pg pgbench --initialize --scale "$(pick 1 20)"
quietly pg pgbench --client $clients --transactions "$transactions"
stop_servers

remount
start
expect_in "the server's log" "$(cat data/log)" "redo done"
expect_equal "the transactions, and whether the books balance" "$(pg psql -XAtc "
  SELECT count(*), sum(delta) = ALL (SELECT sum(abalance) FROM pgbench_accounts UNION
                                     SELECT sum(tbalance) FROM pgbench_tellers UNION
                                     SELECT sum(bbalance) FROM pgbench_branches)
  FROM pgbench_history")" "$((clients * transactions))|t"
quietly pg pg_amcheck --install-missing --heapallindexed
quietly pg pg_ctl stop
quietly pg pg_checksums --check
finish
