#!/usr/bin/env bash
# Usage: tools/quickstart.sh [MOUNTPOINT]
#
# Installs the packages that pmfuse needs, builds it, mounts a pool of emulated persistent memory
# on MOUNTPOINT [/tmp/pmfuse], tries it, and says how to unmount. The pool is a file in /dev/shm,
# so it lasts until the next reboot; running this again mounts the same pool.
set -euo pipefail
source "$(dirname "$0")/common.sh"

case ${1:-} in
  -h | --help) print_help && exit ;;
  -*) usage_error "there is no option $1" ;;
esac
(($# <= 1)) || usage_error "expected one mount point"
mount_point=$(realpath -m "${1:-/tmp/pmfuse}")
pool=/dev/shm/pmfuse-quickstart-$EUID-$(md5sum <<<"$mount_point" | cut -c -8).pool
bin=$build_dir/bin

step() { printf '\n== %s\n' "$*"; }

mounted_type() {
  findmnt --noheadings --output FSTYPE --mountpoint "$mount_point" 2>/dev/null | tail -n 1 || true
}

check_mount_point() {
  if [[ $(mounted_type) == fuse.pmfuse ]]; then
    stat --file-system "$mount_point" &>/dev/null && return
    say "the daemon of $mount_point is gone; unmounting what it left"
    fusermount3 -u "$mount_point"
  fi
  mkdir -p "$mount_point" || die "cannot use $mount_point; name another mount point"
  [[ -z $(ls -A "$mount_point") ]] ||
    die "$mount_point is not empty, and a mount would hide its files; name another mount point"
}

# 1 GiB, or half of what is free: a container's /dev/shm is often only 64 MiB.
pool_mib() {
  local half=$(($(free_shm_mib) / 2))
  ((half >= 16)) || die "/dev/shm has under 32 MiB free; in Docker, run with --shm-size 2g"
  echo $((half < 1024 ? half - half % 2 : 1024))
}

mount_pool() {
  local size
  if [[ -e $pool ]]; then
    [[ -O $pool ]] || die "$pool belongs to another user; name another mount point"
    "$bin/pmfuse" "$pool" "$mount_point"
  else
    size=$(pool_mib)
    "$bin/pmfuse" "$pool" "$mount_point" -o "size=${size}M"
  fi
}

try_mount() {
  local folder
  folder=$(mktemp -d "$mount_point/try.XXXXXX")
  cp -R "$source_dir/src" "$folder/copy"
  mv "$folder/copy" "$folder/src"
  sync "$folder/src"
  diff -r "$source_dir/src" "$folder/src"
  echo "Copied, renamed, synced and compared $(find "$folder" -type f | wc -l) files."
  rm -r "$folder"
  "$bin/pmfusectl" sync "$mount_point"
  df -h "$mount_point"
}

check_mount_point
step "Installing packages"
"$source_dir/tools/install-deps.sh" --build
step "Building"
build_programs pmfuse pmfuse-preload pmfusectl mkfs.pmfuse fsck.pmfuse
if [[ $(mounted_type) == fuse.pmfuse ]]; then
  pool=$(findmnt --noheadings --output SOURCE --mountpoint "$mount_point" | tail -n 1)
  step "$pool is mounted already"
else
  step "Mounting $pool"
  mount_pool
fi
step "Trying it"
try_mount

step "pmfuse is mounted on $mount_point"
printf '%-22s%s\n' \
  "See what it does:" "$(printf '%q stats %q' "$bin/pmfusectl" "$mount_point")" \
  "Find real PM:" "$(printf '%q doctor' "$bin/pmfusectl")" \
  "Unmount:" "$(printf 'fusermount3 -u %q' "$mount_point")"
if [[ $pool == /dev/shm/* ]]; then printf '%-22srm %q\n' "Then free its memory:" "$pool"; fi
