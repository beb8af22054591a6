#!/usr/bin/env bash
# Kills QEMU under load, boots again on the same memory, and finds all that was fsynced.
#
# The kernel, the daemon and its queue of records all die in mid-step, on a real devdax. The host's
# caches do not, so the order of flushes is left to the crash checker.
source "$(dirname "$0")/../support/script.sh"
make_scratch
vm=("$source_dir/tools/vm.sh" --no-build --timeout 400 --memory "$scratch/memory")
load="/usr/bin/python3 tests/vm/synced_load.py"
promises=$scratch/promises

# With this interval, next to nothing is durable unless fsync made it so.
: >"$promises"
"${vm[@]}" sh -ec "pmfuse /dev/dax0.0 /mnt -o persist_interval=60s; $load run /mnt" \
  </dev/null >"$promises" &
guest=$!
until (($(cut -d " " -f 1 "$promises" | sort | uniq -c | awk '$1 >= 20' | wc -l) == 3)); do
  kill -0 $guest || die "the load ended by itself"
  sleep 0.5
done
say "each load has synced 20 times; cutting the power"
kill $guest
wait $guest && die "the guest shut down in good order"

"${vm[@]}" sh -ec "
  fsck.pmfuse -n /dev/dax0.0
  pmfuse /dev/dax0.0 /mnt
  $load verify /mnt
  cp -R tools /mnt && diff -r tools /mnt/tools
  umount /mnt
  fsck.pmfuse -n /dev/dax0.0" <"$promises"
