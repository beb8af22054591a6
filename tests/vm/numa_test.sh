#!/usr/bin/env bash
# Where the persisters run on a machine with two NUMA nodes. Node 0 has CPU 0, and node 1 has
# the CPUs 1 and 2, and the device.
source "$(dirname "$0")/../support/script.sh"

if [[ ${1:-} != guest ]]; then
  exec "$source_dir/tools/vm.sh" --no-build --timeout 800 --two-nodes --cpus 3 \
    tests/vm/numa_test.sh guest </dev/null
fi

# expect_persisters PID CPUS: waits until those of the process are on these CPUs, in sorted order.
# Only a thread that sleeps is sure to have pinned itself.
expect_persisters() {
  local found deadline=$((SECONDS + 60))
  while
    found=$(cat /proc/"$1"/task/*/status 2>/dev/null | awk '
      $1 == "Name:" { name = $2 }
      $1 == "State:" { state = $2 }
      $1 == "Cpus_allowed_list:" && name == "pmfuse-persist" { print state == "S" ? $2 : "awake" }' |
      sort | paste -s) || true
    [[ ${found//$'\t'/ } != "$2" ]]
  do
    ((SECONDS < deadline)) || die "the persisters are on '$found', not on '$2'"
    sleep 0.1
  done
}

# This starts first, since Python is slow to load on an emulated processor.
truncate --size 8M /dev/shm/pool
taskset --cpu-list 0,2 python3 -I -S -c '
import ctypes, signal, sys
assert ctypes.CDLL(sys.argv[1]).pmfuse_open_pool(b"/dev/shm/pool", 0)
signal.pause()' "$build_dir/lib/libpmfuse.so" &
program=$!

say "a daemon, on a device of one node"
pmfuse /dev/dax0.0 /mnt
# Not by its name, which a child of the daemon also has for a moment.
daemon=$(pmfusectl stats /mnt | awk '$1 == "pid" { print $2 }')
expect_persisters "$daemon" 1-2
expect_in "the daemon's own CPUs" "$(taskset --cpu-list --pid "$daemon")" ": 0-2"
pmfusectl restart -o persisters=2 /mnt >/dev/null
expect_persisters "$daemon" "1-2 1-2"

say "a program that may not use every CPU, on a file in memory, which has both nodes"
expect_persisters $program "0 2"
kill $program
