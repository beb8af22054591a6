#!/usr/bin/env bash
# A snapshot of PostgreSQL under pgbench recovers from a clone, and passes its checks.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
needs initdb pgbench pg_amcheck
begin "$(pick 256 2048)"

# The server refuses to run as root. It listens only on a socket in a folder of this test.
mkdir -m 700 live "$scratch"/{live,copy}
as_owner=()
if ((EUID == 0)); then
  chown nobody live "$scratch"/{live,copy}
  as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
# pg live|copy COMMAND...
pg() {
  "${as_owner[@]}" env -i PATH="$PATH" PGDATA="$mnt/$1" PGHOST="$scratch/$1" PGDATABASE=postgres "${@:2}"
}
start() { quietly pg "$1" pg_ctl start --log "$scratch/$1/log" -o "-c listen_addresses= -k $scratch/$1"; }
stop() { [[ ! -e $mnt/$1/postmaster.pid ]] || pg "$1" pg_ctl stop --silent --mode immediate; }
stop_servers() { stop live; stop copy; }
transactions() { pg "$1" psql -XAtc 'SELECT count(*) FROM pgbench_history'; }

quietly pg live initdb --data-checksums --auth trust --no-sync --wal-segsize "$(pick 1 16)"
start live
quietly pg live pgbench --initialize --scale "$(pick 1 10)"
pg live pgbench --no-vacuum --client 4 --time 3600 >/dev/null 2>&1 &
load=$!
committed=()
for ((round = 0; round < $(pick 1 10); ++round)); do
  until (($(transactions live) > ${committed[*]: -1} + 50)); do kill -0 $load; done
  committed+=("$(transactions live)")
  quietly pmfusectl snapshot live "shot$round"
done
kill -0 $load
stop live
wait $load || true

for round in "${!committed[@]}"; do
  pmfusectl clone "shot$round" copy
  rm copy/postmaster.pid
  start copy
  expect_in "the server's log" "$(<"$scratch/copy/log")" "redo done"
  (($(transactions copy) >= committed[round])) || die "committed transactions are missing"
  expect_equal "whether the books balance" "$(pg copy psql -XAtc "
    SELECT sum(delta) = ALL (SELECT sum(abalance) FROM pgbench_accounts UNION
                             SELECT sum(tbalance) FROM pgbench_tellers UNION
                             SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history")" t
  quietly pg copy pg_amcheck --install-missing --heapallindexed
  stop copy
  rm -r copy "$scratch/copy/log"
done
finish_with_snapshots
