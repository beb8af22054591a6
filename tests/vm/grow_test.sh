#!/usr/bin/env bash
# Enlarges a devdax of soft-reserved memory as docs/running.md says, and grows its pool.
source "$(dirname "$0")/../support/script.sh"
if [[ ${1:-} != in-guest ]]; then
  exec "$source_dir/tools/vm.sh" --no-build --timeout 600 --soft-reserved \
    tests/vm/grow_test.sh in-guest </dev/null
fi
[[ $(uname -n) == pmfuse-vm ]] || die "this part runs only in tools/vm.sh"

resize_device() {
  flock /dev/dax0.0 true
  daxctl disable-device dax0.0
  daxctl reconfigure-device --size "$1" dax0.0
  daxctl enable-device dax0.0
}

resize_device 16M
pmfuse /dev/dax0.0 /mnt
cp -R tools/vm /mnt
expect_in "a grow with no space" "$(pmfusectl grow /mnt)" "Unmount it, run daxctl's"
umount /mnt

say "the pool grows before it is mounted"
resize_device 24M
expect_equal "the grow" "$(pmfusectl grow /dev/dax0.0)" "Grew the pool from 16 MiB to 24 MiB"

say "the pool grows after it is mounted and restarted"
resize_device 64M
expect_in "the mount" "$(pmfuse /dev/dax0.0 /mnt 2>&1)" "takes the other 40 MiB"
expect_failure 1 "No space" fallocate --length 40M /mnt/large
pmfusectl restart /mnt
expect_equal "the grow" "$(pmfusectl grow /dev/dax0.0)" "Grew the pool from 24 MiB to 64 MiB"
fallocate --length 40M /mnt/large
diff -r tools/vm /mnt/vm
umount /mnt
fsck.pmfuse -n /dev/dax0.0
