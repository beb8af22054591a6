#!/usr/bin/env bash
# A program stores a counter to one file and then to another. No snapshot may show that out of order.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
storer=$build_dir/tests/bin/backup_storer
begin 128
rounds=$(pick 2 200)
program=
stop_servers() { [[ -z $program ]] || kill -KILL "$program"; }

start() {
  : >"$scratch/said"
  "$@" >"$scratch/said" 2>&1 &
  program=$!
  until [[ -s $scratch/said ]]; do kill -0 "$program" && sleep 0.005; done
}
stop() {
  expect_equal "what the program has said" "$(<"$scratch/said")" storing
  kill -KILL "$program"
  wait "$program" 2>/dev/null || true
  program=
  rm a b
}
word_of() { od --address-radix n --format u8 --skip-bytes "${2:-0}" --read-bytes 8 "$1" | tr -d ' '; }
expect_running() {
  ! grep -E '^(State:.[tT]|TracerPid:.[1-9])' /proc/"$program"/task/*/status || die "it is still paused"
}

# One instant, and not one from before the command began.
check_snapshot() {
  local a b
  a=$(word_of shot/a) b=$(word_of shot/b)
  ((b >= $1 && (a == b || a == b + 1))) || die "$2: the snapshot has a=$a and b=$b, after $1"
  if (($(stat --format %s shot/a) > 4096)); then
    expect_equal "$2: the end of the long write" "$(word_of shot/a $((3 * 1024 * 1024 - 8)))" "$a"
  fi
  pmfusectl snapshot delete shot
}

check_program() {
  local round before
  start "$@"
  for ((round = 0; round < rounds; ++round)); do
    before=$(word_of b)
    quietly pmfusectl snapshot . shot
    expect_running
    check_snapshot "$before" "$*"
  done
  [[ $1 != pmfusectl ]] || expect_in "its mappings" "$(</proc/"$program"/maps)" "$pool"
  stop
}

# It cannot be paused, so the snapshot is right or is refused.
check_traced_program() {
  local round output
  start "$@" traced
  for ((round = 0; round < rounds; ++round)); do
    if output=$(pmfusectl snapshot . shot 2>&1); then
      check_snapshot 1 "$* traced"
    else
      expect_in "the refusal" "$output" "process $program (backup_storer) keeps storing"
      [[ ! -e shot ]] || die "a refused snapshot is there"
    fi
  done
  stop
}

check_program "$storer" map map
check_program "$storer" map write
check_program "$storer" write map
check_program "$storer" long write
check_traced_program "$storer" map map
check_traced_program "$storer" map write
if [[ ${PMFUSE_APPS_CACHE:-writethrough} == writethrough ]]; then
  check_program pmfusectl run --eager --dax -- "$storer" map map
  check_program pmfusectl run --eager --dax -- "$storer" map write
  check_traced_program pmfusectl run --eager --dax -- "$storer" map map
fi
PMFUSE_APPS_CACHE=writeback remount
check_program "$storer" write write
check_program "$storer" long map
finish
