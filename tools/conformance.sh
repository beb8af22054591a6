#!/usr/bin/env bash
# Usage: tools/conformance.sh [--quick] [--operations N] [--seed N] [--cache MODE] [SUITE...]
#
# Installs two outside test suites and runs them on a fresh pool in each cache mode. Afterwards the
# pool must pass fsck.pmfuse. Needs root. The suites are built once, in ~/.cache/pmfuse.
#
#   pjdfstest  POSIX semantics. A case may fail only if it also fails on ext4, on a loop device
#   fsx        Random reads, writes, mappings, truncates, holes, copies and clones, against a model.
#              It also has short runs under the preload library, and with direct mappings, and
#              runs beside git, SQLite and others through 200 restarts and 20 grows
#
#   --operations N  How many fsx does in each mode, in rounds of 10000 (default: 1000000)
#   --quick         The same as --operations 20000
#   --seed N        Repeat an earlier run of fsx (default: a new seed, which is printed)
#   --cache MODE    Only writethrough, none or writeback
#
# Logs, and what fsx saves when it fails, go to conformance/ in the build folder.
set -euo pipefail
source "$(dirname "$0")/common.sh"

declare -A versions=([pjdfstest]=0.2.2 [fsx]=0.3.2)
rust_needed=1.85
fsx_round=10000
suites_dir=$cache_dir/conformance
logs=$build_dir/conformance

operations=1000000 seed=$SRANDOM modes=(writethrough none writeback) suites=()
while (($# > 0)); do
  case $1 in
    -h | --help) print_help && exit ;;
    --quick) operations=20000 ;;
    --operations | --seed)
      [[ ${2:-} =~ ^[1-9][0-9]{0,17}$ ]] || usage_error "$1 takes a positive number"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --cache)
      [[ ${2:-} =~ ^(writethrough|none|writeback)$ ]] || usage_error "'${2:-}' is not a cache mode"
      modes=("$2")
      shift
      ;;
    pjdfstest | fsx) suites+=("$1") ;;
    *) usage_error "there is no option or suite '$1'" ;;
  esac
  shift
done
if ((${#suites[@]} == 0)); then suites=(pjdfstest fsx); fi
((EUID == 0)) || die "the suites act as other users and make device nodes; run $0 as root"

is_recent() { { echo "cargo $rust_needed" && "$1" --version 2>/dev/null; } | sort -V -C; }

install_suite() {
  local wanted="$1 ${versions[$1]}" cargo=cargo
  ! grep -qsF "\"$wanted " "$suites_dir/.crates.toml" || return 0
  if ! is_recent $cargo; then
    "$source_dir/tools/install-deps.sh" --rust
    cargo=/usr/bin/cargo
    is_recent $cargo || die "building $wanted needs Rust $rust_needed or later on the PATH"
  fi
  say "building $wanted in $suites_dir"
  # PATH gives cargo its own rustc. Optimising the dependencies would be most of the build.
  PATH=$(dirname "$(command -v $cargo)"):$PATH cargo install --quiet --locked --root "$suites_dir" \
    --config 'profile.release.package."*".opt-level=0' --version "${versions[$1]}" "$1"
}

clean_up() {
  if [[ -n $(findmnt --mountpoint "$mnt") ]]; then umount --lazy --internal-only "$mnt"; fi
  rm -f "$pool"
  rmdir "$mnt"
}

fail() {
  say "FAILED: $1"
  status=1
}

# on_pmfuse NAME MODE COMMAND... runs the command while a fresh pool is mounted on $mnt.
on_pmfuse() {
  local log=$logs/$1-$2.daemon.log
  : >"$pool"
  "$build_dir/bin/pmfuse" "$pool" "$mnt" -o "size=256M,cache=$2" 2>"$log" || die "$(cat "$log")"
  "${@:3}"
  umount --internal-only "$mnt"
  "$build_dir/bin/fsck.pmfuse" -n "$pool" >>"$log" 2>&1 || fail "fsck after $1; see $log"
}

# pjdfstest NAME leaves the names of the cases that failed in $logs/pjdfstest-NAME.failed.
pjdfstest() {
  local log=$logs/pjdfstest-$1.log
  NO_COLOR=1 timeout 600 "$suites_dir/bin/pjdfstest" --path "$mnt" --secondary-fs "$logs" \
    --configuration-file "$source_dir/tests/posix/pjdfstest.toml" >"$log" 2>&1 || true
  awk '$2 == "FAILED" { print $1 }' "$log" | sort >"${log%log}failed"
  grep -q '^Summary' "$log" || die "pjdfstest did not finish; see $log"
  printf 'pjdfstest  %-13s %s\n' "$1" "$(sed -n 's/^Summary: \(.* passed\),.*/\1/p' "$log")"
}

run_pjdfstest() {
  local mode unshared
  truncate --size 256M "$pool"
  mkfs.ext4 -q -F -b 4096 -I 256 "$pool"
  if mount -o loop "$pool" "$mnt"; then
    pjdfstest ext4
    umount "$mnt"
  else
    say "ext4 cannot be mounted here, so no failure is excused"
    : >"$logs/pjdfstest-ext4.failed"
  fi
  for mode in "${modes[@]}"; do
    on_pmfuse pjdfstest "$mode" pjdfstest "$mode"
    unshared=$(comm -23 "$logs/pjdfstest-$mode.failed" "$logs/pjdfstest-ext4.failed")
    [[ -z $unshared ]] || fail "see $logs/pjdfstest-$mode.log for:"$'\n'"$unshared"
  done
}

# fsx MODE CONFIGURATION. It never undoes the mapping of a mapped read, so one long run gets ever
# slower and then reaches vm.max_map_count. Hence rounds, with consecutive seeds.
fsx() {
  local round left
  for ((round = 0, left = operations; left > 0; ++round, left -= fsx_round)); do
    NO_COLOR=1 "$suites_dir/bin/fsx" -f <(echo "$2") -N $((left < fsx_round ? left : fsx_round)) \
      -S $((seed + round)) -P "$logs" "$mnt/$1" || return
  done >"$logs/fsx-$1.log" 2>&1
}

# fsx_in_mode MODE NAME, where NAME is that of a configuration.
fsx_in_mode() {
  local start=$SECONDS verdict=passed run=$1${2#fsx} configuration
  configuration=$(cat "$source_dir/tests/posix/$2.toml")
  fsx "$run" "$configuration" || verdict=FAILED
  if [[ $verdict == FAILED && $1 == none ]] && grep -q ENODEV "$logs/fsx-$run.log"; then
    say "this kernel has no shared mappings with cache=none; skipping fsx's operations on them"
    verdict=passed
    fsx "$run" "$(sed -E 's/^(mapread|mapwrite|invalidate) .*/\1 = 0/' <<<"$configuration")" ||
      verdict=FAILED
  fi
  printf '%-10s %-13s %s: %s operations, seed %s, %s s\n' "$2" "$1" "$verdict" "$operations" \
    "$seed" $((SECONDS - start))
  [[ $verdict == passed ]] || fail "see $logs/fsx-$run.log"
}

run_fsx() {
  local mode
  for mode in "${modes[@]}"; do
    on_pmfuse fsx "$mode" fsx_in_mode "$mode" fsx
    # These operations are larger, so there are fewer.
    operations=$(((operations + 9) / 10)) on_pmfuse fsx-clones "$mode" fsx_in_mode "$mode" fsx-clones
  done
  for mode in preload mmap; do
    if PMFUSE_BUILD_DIR=$build_dir "$source_dir/tests/$mode/programs_test.sh" fsx \
      >"$logs/fsx-$mode.log" 2>&1; then
      printf 'fsx        %-13s passed\n' $mode
    else
      fail "see $logs/fsx-$mode.log"
    fi
  done
  if PMFUSE_BUILD_DIR=$build_dir PMFUSE_APPS=long "$source_dir/tests/restart/soak_test.sh" \
    >"$logs/fsx-restarts.log" 2>&1; then
    printf 'fsx        %-13s passed\n' restarts
  else
    fail "see $logs/fsx-restarts.log"
  fi
}

"$source_dir/tools/install-deps.sh" --conformance --test
for suite in "${suites[@]}"; do install_suite "$suite"; done
build_programs pmfuse fsck.pmfuse mkfs.pmfuse pmfusectl pmfuse-preload

mkdir -p "$logs"
pool=$(mktemp -p /dev/shm pmfuse-conformance.XXXXXX)
mnt=$(mktemp -d -p /tmp pmfuse-conformance.XXXXXX)
trap clean_up EXIT
trap 'exit 143' TERM INT
status=0
for suite in "${suites[@]}"; do "run_$suite"; done
((status == 0))
