#!/usr/bin/env bash
# Under real systemd: fstab lines mount, a restart leaves their units alone, and a shutdown loses
# nothing that was never synced.
source "$(dirname "$0")/../support/script.sh"

# With this interval, all that is written is still waiting when the shutdown begins.
lazy=persist_interval=60s
mounts=(/mnt/device /mnt/file)

restart_under_systemd() {
  local unit=(systemctl show --property "ActiveState,InvocationID" "$1") before pid
  before=$("${unit[@]}")
  expect_in "the unit of $1" "$before" ActiveState=active
  exec 7>"$1/held"
  pid=$(/usr/local/bin/pmfusectl restart --json "$1" | sed -n 's/.*"pid": \([0-9]*\).*/\1/p')
  expect_equal "the unit of $1" "$("${unit[@]}")" "$before"
  expect_in "the daemon's group" "$(<"/proc/$pid/cgroup")" "/mnt-${1#/mnt/}.mount"
  echo kept >&7
  exec 7>&-
}

write_and_shut_down() {
  cp -R --no-dereference "$1/usr" /
  PATH=/usr/sbin:/usr/bin
  udevadm control --reload
  udevadm trigger --settle /dev/dax0.0 /dev/pmem1
  mkfs -t pmfuse /dev/dax0.0
  mkfs -t ext4 -q -b 4096 /dev/pmem1 128M
  # The second pool is a file, so its daemon must end before the file system under it can go.
  cat >/etc/fstab <<END
/dev/dax0.0    /mnt/device pmfuse      noatime,nofail,$lazy 0 0
/dev/pmem1     /mnt/ext4   ext4        dax=always           0 0
/mnt/ext4/pool /mnt/file   fuse.pmfuse size=64M,$lazy       0 0
END
  systemctl daemon-reload
  systemctl start "${mounts[@]}"
  restart_under_systemd /mnt/file
  for mount in "${mounts[@]}"; do
    expect_equal "the type of $mount" "$(findmnt -n -o FSTYPE "$mount")" fuse.pmfuse
    cp -R tools "$mount"
  done
}

verify() {
  mkdir /mnt/ext4 "${mounts[@]}"
  mount -o dax=always /dev/pmem1 /mnt/ext4
  pmfuse -o ro /dev/dax0.0 /mnt/device
  pmfuse -o ro /mnt/ext4/pool /mnt/file
  for mount in "${mounts[@]}"; do diff -r tools "$mount/tools"; done
  expect_equal "the held file" "$(</mnt/file/held)" kept
  # Only a daemon that did not end in good order leaves work for the next.
  pmfusectl stats /mnt/file | grep -x 'reclaim_pending *no'
}

if (($# > 0)); then
  [[ $(uname -n) == pmfuse-vm ]] || die "this part runs only in tools/vm.sh"
  "$@"
  exit
fi

make_scratch
vm=("$source_dir/tools/vm.sh" --no-build --timeout 600 --memory "$scratch/memory")
DESTDIR=$scratch/staged install_build /usr/local --strip # The guest copies it, slowly.
"${vm[@]}" --systemd --console "$scratch/console" --share "$scratch/staged" \
  tests/vm/systemd_test.sh write_and_shut_down "$scratch/staged" </dev/null
shutdown_log=$(sed 's/\x1b\[[0-9;]*m//g' "$scratch/console")
# At this stage systemd prints only what fails.
expect_in "the console" "$shutdown_log" "Power down"
[[ $shutdown_log != *"Failed unmounting mnt-"* ]] || die "an unmount failed:"$'\n'"$shutdown_log"
"${vm[@]}" tests/vm/systemd_test.sh verify </dev/null
