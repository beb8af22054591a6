#!/usr/bin/env bash
# Busy programs run through many restarts and grows, and must meet no error and lose nothing.
# PMFUSE_APPS=long makes that 200 and 20, and adds fsx, which tools/conformance.sh builds.
# shellcheck source=../apps/app.sh
source "$(dirname "$0")/../apps/app.sh"
PATH=$PATH:$cache_dir/conformance/bin
restarts=$(pick 10 200) records=$source_dir/tests/restart/records.py
needs git sqlite3 python3 jq "$(pick true fsx)"

is_due() { [[ ! -e $scratch/stop ]]; }

run_fsx() {
  local seed configurations=("$source_dir"/tests/posix/fsx{,-clones}.toml)
  for ((seed = 1; ; ++seed)); do
    is_due || break
    fsx -f "${configurations[seed % 2]}" -N 300 -S $seed -P "$scratch" fsx.data
  done
}

run_git() {
  local count=0
  git init -q repository && cd repository
  while is_due; do
    seq $((++count)) >"file$((count % 20))"
    git add . && git -c user.name=test -c user.email=test@example.com commit -qm $count
  done
  echo $count
}

run_sqlite() {
  local count=0
  {
    echo 'pragma journal_mode = wal; pragma mmap_size = 9999999; create table t (n integer);'
    while is_due; do
      echo "insert into t values ($((++count)));"
      ((count % 20 != 0)) || sleep 0.01
    done
    echo "select $count;"
  } | sqlite3 -bail sqlite.db
}

declare -A jobs=()
# start NAME COMMAND...
start() {
  "${@:2}" >"$scratch/$1" 2>&1 &
  jobs[$1]=$!
}
stop_servers() { touch "$scratch/stop" && wait; }
count_of() { tail -n 1 "$scratch/$1"; }

begin "$(pick 64 256)"
# The rest of the pool stays with the asynchronous engine.
quietly pmfusectl coffer create shared
mkdir shared/own
start git run_git
start sqlite run_sqlite
start records python3 "$records" write records "$scratch"
start neighbour python3 "$records" write shared/records "$scratch"
start direct pmfusectl run --eager -- python3 "$records" write "$mnt/shared/own/records" "$scratch"
start fsx "$(pick true run_fsx)"
until [[ -s shared/own/records ]] || ! kill -0 "${jobs[direct]}"; do sleep 0.01; done

modes=(ordered batched)
for ((round = 1; round <= restarts; ++round)); do
  quietly pmfusectl restart -o "commit=${modes[round % 2]},threads=$((2 + round % 5))" "$mnt"
  ((round % $(pick 5 10) != 0)) || quietly pmfusectl grow --size "$(($(pick 64 256) + 2 * round))M" "$mnt"
  sleep 0.02
done
expect_equal "restarts and clients" \
  "$(pmfusectl stats --json . | jq -c '[.restarts, ([.coffers[].clients] | add)]')" "[$restarts,1]"

touch "$scratch/stop"
for name in "${!jobs[@]}"; do
  wait "${jobs[$name]}" || die "$name failed:"$'\n'"$(tail "$scratch/$name")"
done
remount
python3 "$records" check records "$(count_of records)"
python3 "$records" check shared/records "$(count_of neighbour)"
python3 "$records" check shared/own/records "$(count_of direct)"
quietly git -C repository fsck --strict
expect_equal "the commits" "$(git -C repository rev-list --count HEAD)" "$(count_of git)"
rows=$(count_of sqlite)
expect_equal "the rows" "$(sqlite3 sqlite.db 'pragma integrity_check; select count(*), count(distinct n) from t')" \
  "ok"$'\n'"$rows|$rows"
say "$restarts restarts: $(count_of git) commits, $rows rows, $(count_of records) and $(count_of direct) records"
unmount_and_check
