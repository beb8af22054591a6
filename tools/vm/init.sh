#!/bin/busybox sh
# The guest's first process. It makes a root of the host's tree under a layer of RAM, and hands
# over to guest.sh. If it fails the kernel panics, which stops QEMU.
# shellcheck shell=dash
set -e
[ $$ = 1 ]
/bin/busybox mkdir -p /proc /host /layer /new
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin

for module in /modules/*; do insmod "$module"; done

over_9p=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$over_9p,ro,cache=loose" root /host
mount -t tmpfs -o mode=755 layer /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /new

mount -t devtmpfs dev /new/dev
mount -t sysfs sys /new/sys
mount --move /proc /new/proc
mount -t tmpfs -o mode=755 run /new/run
mkdir /new/run/vm
mount -t 9p -o "$over_9p" run /new/run/vm
exec switch_root /new /bin/bash /run/vm/guest.sh boot
