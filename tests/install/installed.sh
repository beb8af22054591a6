# What must work however pmfuse was installed. For use in the sandbox.
# shellcheck shell=bash disable=SC2154

expect_released() { flock --shared --nonblock pool true || die "umount left the daemon running"; }

# mount_and_use MOUNT_ARGUMENT...
mount_and_use() {
  mount "$@"
  expect_equal "the type after mount $*" "$(findmnt -n -o FSTYPE mnt)" fuse.pmfuse
  diff -r "$source_dir/tools" mnt/tools
  # A quick daemon would hide a helper that was not run.
  [[ $(LIBMOUNT_DEBUG=cxt umount "$PWD/mnt" 2>&1) =~ umount.fuse.pmfuse\ +\.+\ found ]] ||
    die "after mount $*, umount did not run its helper"
  expect_released
  expect_equal "the table of options" "$(</run/mount/utab)" ""
}

check_system_tools() {
  say "mkfs, mount, fstab and fsck"
  mkdir mnt
  mkfs -t pmfuse --size 64M pool
  pmfuse pool mnt
  cp -R "$source_dir/tools" mnt
  umount mnt
  mount_and_use -t pmfuse pool mnt
  mount_and_use -t fuse.pmfuse -o noatime,threads=2 pool mnt

  local type
  for type in pmfuse fuse.pmfuse; do
    echo "$PWD/pool $PWD/mnt $type defaults,nofail,x-systemd.mount-timeout=9 0 2" >/etc/fstab
    mount_and_use "$PWD/mnt"
    mount_and_use --all
    expect_in "fsck by fstab" "$(fsck -V -a "$PWD/pool")" "fsck.$type -a"
  done
  fsck -t pmfuse -n "$PWD/pool"

  mount -t pmfuse -r pool mnt
  expect_failure 1 "Read-only file system" touch mnt/new
  umount mnt
  mount --fake -t pmfuse pool mnt
  expect_released
  expect_failure 32 no_such_option mount -t pmfuse -o no_such_option pool mnt
}

check_user_mount() {
  say "a user's line in fstab"
  local as_user=(setpriv --reuid nobody --regid nogroup --clear-groups)
  # Some hosts keep /dev/fuse from users. This node hides theirs, and only in the sandbox.
  mknod -m 666 fuse c 10 229
  mount --bind fuse /dev/fuse
  install -d -o nobody home home/mnt
  echo "$PWD/home/pool $PWD/home/mnt pmfuse user,noauto,size=16M 0 0" >/etc/fstab
  "${as_user[@]}" sh -ec 'mount home/mnt; echo mine >home/mnt/file; umount home/mnt'
  flock --shared --nonblock home/pool true || die "a user's umount left the daemon running"
  pmfuse home/pool mnt
  expect_equal "the user's file" "$(<mnt/file)" mine
  umount mnt
}

check_umount_waits() {
  say "umount waits for the daemon, but only at the last mount"
  pmfuse -f pool mnt &
  local daemon=$! unmounting
  until mountpoint -q mnt; do kill -0 $daemon && sleep 0.05; done
  mkdir second
  mount --bind mnt second
  timeout 30 umount second
  expect_failure 32 busy sh -c "cd mnt && umount '$PWD/mnt'"

  echo late >mnt/late
  kill -STOP $daemon
  # These are systemd's arguments.
  umount "$PWD/mnt" -c &
  unmounting=$!
  timeout 30 sh -c "while grep -qF ' $PWD/mnt ' /proc/mounts; do sleep 0.05; done"
  sleep 0.5
  kill -0 $unmounting || die "umount did not wait for the daemon"
  kill -CONT $daemon
  wait $unmounting
  expect_released
  wait $daemon
}

check_library() {
  say "a C program, through pkg-config and through CMake"
  local consumer=$source_dir/tests/install/consumer flags program
  read -ra flags < <(pkg-config --cflags --libs pmfuse)
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$consumer/main.c" "${flags[@]}" -o by-pkg-config
  cmake -S "$consumer" -B by-cmake -G Ninja >/dev/null
  cmake --build by-cmake >/dev/null
  expect_equal "pkg-config's version" "$(pkg-config --modversion pmfuse)" "$PMFUSE_VERSION"
  expect_equal "exports that are not the API" "$(
    nm -D --defined-only "$(pkg-config --variable libdir pmfuse)/libpmfuse.so" |
      grep -vE ' (pmfuse_[a-z_]+@@)?PMFUSE_[0-9.]+$' || true
  )" ""

  # With this interval only the program's sync can save its file from the kill.
  for program in ./by-pkg-config by-cmake/consumer; do
    pmfuse -f pool mnt -o persist_interval=60s &
    until mountpoint -q mnt; do kill -0 $! && sleep 0.05; done
    echo "$program" >mnt/synced
    "$program" mnt "$PMFUSE_VERSION" | python3 -m json.tool >stats.json
    expect_in "the counters" "$(<stats.json)" fences
    kill -KILL $!
    wait $! 2>/dev/null || true
    umount mnt
    pmfuse pool mnt
    expect_equal "the synced file" "$(<mnt/synced)" "$program"
    umount mnt
  done
}

check_preload() {
  say "pmfusectl run finds the installed preload library"
  pmfuse pool mnt
  pmfusectl coffer create --direct mnt/preloaded >/dev/null
  expect_in "the counts" "$(pmfusectl run --stats --eager -- mkdir mnt/preloaded/new 2>&1)" "change a name"
  umount mnt
}

# check_install PREFIX
check_install() {
  expect_equal "the daemon" "$(command -v pmfuse)" "$1/bin/pmfuse"
  expect_in "man" "$(man --where pmfuse)" "$1/"
  expect_in "bash completion" "$(bash -c 'source /usr/share/bash-completion/bash_completion
    _completion_loader pmfusectl; complete -p pmfusectl')" "-F _pmfuse"
  check_system_tools
  check_umount_waits
  check_library
  check_preload
  check_user_mount
}
