#!/usr/bin/env bash
# tools/quickstart.sh leaves a usable mount, and its advice on unmounting works.
source "$(dirname "$0")/../support/script.sh"
[[ -w /dev/fuse ]] || skip "there is no usable /dev/fuse"
# It has a /dev/shm of its own, as small as a container's, which takes the pool with it.
if [[ ${1:-} != isolated ]]; then
  unshare --mount true 2>/dev/null || skip "a private mount namespace needs root"
  exec unshare --mount "$0" isolated
fi
mount -t tmpfs -o size=64m shm /dev/shm
make_scratch
quickstart=$source_dir/tools/quickstart.sh
mount_point="$scratch/a mount"

expect_failure 1 "is not empty" "$quickstart" "$source_dir/tools"

"$quickstart" "$mount_point"
expect_equal "the mount's type" "$(findmnt -n -o FSTYPE "$mount_point")" fuse.pmfuse
echo kept >"$mount_point/file"

output=$("$quickstart" "$mount_point")
expect_in "a second run" "$output" "is mounted already"
eval "$(sed -n 's/^Unmount: *//p' <<<"$output")"
[[ ! -e $mount_point/file ]] || die "it is still mounted"

"$quickstart" "$mount_point" >/dev/null
expect_equal "the file after a third run" "$(<"$mount_point/file")" kept
