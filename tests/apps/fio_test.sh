#!/usr/bin/env bash
# fio writes checksummed blocks in five ways at once, and verifies them before and after a remount.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs fio
begin "$(pick 128 2048)"

jobs=(--size="$(pick 8M 256M)" --verify=crc32c --verify_fatal=1 --verify_state_save=0
  --name=sequential --rw=write --bs=1M --fallocate=none
  --name=unaligned --rw=randwrite --bs=3001 --size=$((3001 * $(pick 2000 80000)))
  --fallocate=none --fsync=64
  --name=mixed --rw=randwrite --bsrange=512-128k
  --name=direct --rw=randwrite --bs=4k --direct=1 --ioengine=libaio --iodepth=16
  --name=mapped --rw=randwrite --bs=4k --ioengine=mmap)
quietly fio "${jobs[@]}"
remount
quietly fio --verify_only "${jobs[@]}"
finish
