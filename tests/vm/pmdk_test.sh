#!/usr/bin/env bash
# Runs PMDK with direct mappings on a devdax and on a DAX file, kills QEMU in the middle of their
# transactions, boots again on the same memory, and finds every commit.
source "$(dirname "$0")/../support/script.sh"
user=$build_dir/tests/bin/mmap_pmdk_user
declare -A pools=([device]=/dev/dax0.0 [file]=/mnt/pool)

# With this interval, nothing is durable unless the mapping made it so.
mount_pool() {
  mkdir "/tmp/$1"
  pmfuse "${pools[$1]}" "/tmp/$1" -o persist_interval=60s
}

run_until_cut() {
  mkfs.ext4 -q -b 4096 /dev/pmem1
  mount -o dax=always /dev/pmem1 /mnt
  mkfs.pmfuse --quiet --size 128M /mnt/pool
  sync /mnt/pool /mnt
  for name in "${!pools[@]}"; do
    mount_pool "$name"
    expect_equal "is_pmem on the $name" "$(pmfusectl run -- "$user" is-pmem "/tmp/$name/f")" 1
    expect_equal "the granularity on the $name" \
      "$(pmfusectl run -- "$user" granularity "/tmp/$name/f")" "cache line"
  done
  for name in "${!pools[@]}"; do
    pmfusectl run -- "$user" transfer "/tmp/$name/bank" 1000000000 |
      sed -un "s/.*00$/$name &/p" &
  done
  wait
}

# verify NAME=COMMITS...
verify() {
  mount -o dax=always /dev/pmem1 /mnt
  local promise name found
  for promise; do
    name=${promise%=*}
    fsck.pmfuse -n "${pools[$name]}"
    mount_pool "$name"
    expect_equal "what libpmem stored" "$(head -c 6 "/tmp/$name/f")" stored
    found=$(pmfusectl run -- "$user" audit "/tmp/$name/bank")
    ((found >= ${promise#*=})) || die "only $found commits have survived of $promise"
    expect_in "the bank" "$(pmfusectl run -- pmempool check -v "/tmp/$name/bank")" ": consistent"
    umount "/tmp/$name"
    fsck.pmfuse -n "${pools[$name]}"
  done
}

if (($# > 0)); then
  "$@"
  exit
fi

make_scratch
vm=("$source_dir/tools/vm.sh" --no-build --timeout 400 --memory "$scratch/memory"
  tests/vm/pmdk_test.sh)
commits_on() { sed -n "s/^$1 \([0-9]*00\)$/\1/p" "$scratch/commits" | tail -n 1; }

: >"$scratch/commits"
"${vm[@]}" run_until_cut </dev/null >"$scratch/commits" &
guest=$!
until [[ $(commits_on device) -ge 2000 && $(commits_on file) -ge 2000 ]]; do
  kill -0 $guest || die "the load ended by itself"
  sleep 0.5
done
say "each bank has had 2000 commits; cutting the power"
kill $guest
wait $guest && die "the guest shut down in good order"
"${vm[@]}" verify "device=$(commits_on device)" "file=$(commits_on file)" </dev/null
