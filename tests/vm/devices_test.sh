#!/usr/bin/env bash
# What only real devices show: that a pool grows on a devdax, that one cannot be mounted twice
# through two nodes, and what is durable on virtio-pmem.
source "$(dirname "$0")/../support/script.sh"

if [[ ${1:-} != guest ]]; then
  make_scratch
  truncate --size 256M "$scratch/virtio"
  "$source_dir/tools/vm.sh" --no-build --timeout 800 --virtio-pmem "$scratch/virtio" \
    tests/vm/devices_test.sh guest </dev/null
  exit
fi

say "a pool is copied to a larger devdax, and grows there"
mkfs.pmfuse --quiet --size 4M /tmp/pool
daxio --input /tmp/pool --output /dev/dax0.0
expect_in "the mount" "$(pmfuse /dev/dax0.0 /mnt 2>&1)" "uses only 4 MiB"
exec 7>/mnt/held
expect_failure 1 "Unmount it, copy the pool off it" pmfusectl grow --size 2G /mnt
expect_equal "the grow" "$(pmfusectl grow /dev/dax0.0)" "Grew the pool from 4 MiB to 1006 MiB"
fallocate --length 8M /mnt/held

say "a second node of a devdax, after a restart"
pmfusectl restart /mnt
echo kept >&7
exec 7>&-
expect_equal "the held file" "$(head -c 4 /mnt/held)" kept
read -r major minor < <(stat -c '%Hr %Lr' /dev/dax0.0)
mknod /dev/second c "$major" "$minor"
mkdir /tmp/pm
expect_failure 1 "another device node" pmfuse /dev/second /tmp/pm
expect_failure 1 "another device node" mkfs.pmfuse --force /dev/second
expect_failure 8 "another device node" fsck.pmfuse -n /dev/second
umount /mnt
flock /dev/dax0.0 true
fsck.pmfuse -n /dev/second
pmfuse /dev/second /mnt
expect_failure 1 "another device node" pmfusectl grow /dev/dax0.0
umount /mnt

say "a file on virtio-pmem, with DAX"
mkfs.ext4 -q -b 4096 /dev/pmem2
mount -o dax=always /dev/pmem2 /mnt
mkfs.pmfuse --quiet --size 8M /mnt/pool
expect_in "the doctor" "$(pmfusectl doctor /mnt/pool)" "one msync per batch"
umount /mnt

say "devdax on virtio-pmem"
ndctl create-namespace --force --reconfig namespace2.0 --mode devdax >/dev/null
# Were the kernel to offer this, the device could be made durable.
[[ ! -e /sys/bus/nd/devices/region2/deep_flush ]] || die "the region has a deep_flush"
expect_failure 1 "fsdax" mkfs.pmfuse --force /dev/dax2.0
expect_failure 1 "--mode=fsdax" pmfusectl doctor /dev/dax2.0
# A pool such as 0.1.0 would have made.
python3 -c '
import mmap, os
size = int(open("/sys/bus/dax/devices/dax2.0/size").read())
mmap.mmap(os.open("/dev/dax2.0", os.O_RDWR), size)[:] = bytes(size)'
pmfuse /dev/dax2.0 /mnt -o flush=cacheline
echo text >/mnt/file
umount /mnt
expect_failure 1 "cannot be made durable" pmfuse /dev/dax2.0 /mnt
pmfuse /dev/dax2.0 /mnt -o ro
expect_equal "the file" "$(</mnt/file)" text
umount /mnt
