#!/usr/bin/env bash
# Where the persisters run on a machine with two NUMA nodes. Node 0 has the CPUs 0 and 1, and node 1
# has 2, 3 and the device.
source "$(dirname "$0")/../support/script.sh"

if [[ ${1:-} != guest ]]; then
  exec "$source_dir/tools/vm.sh" --no-build --timeout 800 --two-nodes --cpus 4 \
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

# mount_on CPUS POOL [OPTION...]
mount_on() {
  taskset --cpu-list "$1" pmfuse "$2" /mnt "${@:3}"
  daemon=$(busybox pidof pmfuse)
}

unmount() {
  umount /mnt
  while busybox pidof pmfuse >/dev/null; do sleep 0.05; done
}

say "a device has one node"
mount_on 0-3 /dev/dax0.0
expect_persisters "$daemon" 2-3
expect_in "the daemon's own CPUs" "$(taskset --cpu-list --pid "$daemon")" ": 0-3"
pmfusectl restart -o persisters=2 /mnt >/dev/null
expect_persisters "$daemon" "2-3 2-3"
unmount

say "a daemon that may not use that node"
mount_on 1 /dev/dax0.0
expect_persisters "$daemon" 1
unmount

say "a file in memory has both nodes"
mount_on 1-3 /dev/shm/pool -o size=32M
expect_persisters "$daemon" "1 2-3"
pmfusectl restart -o persisters=3 /mnt >/dev/null
expect_persisters "$daemon" "1 1 2-3"
unmount

say "the C library, with a CPU offline"
echo 0 >/sys/devices/system/cpu/cpu2/online
python3 -I -S -c '
import ctypes, signal, sys
assert ctypes.CDLL(sys.argv[1]).pmfuse_open_pool(b"/dev/shm/pool", 0)
signal.pause()' "$build_dir/lib/libpmfuse.so" &
expect_persisters $! "0-1 3"
kill $!
