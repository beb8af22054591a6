# What the tests of snapshots and clones share.
# shellcheck shell=bash
# shellcheck source=../apps/app.sh
source "$(dirname "${BASH_SOURCE[0]}")/../apps/app.sh"

# refused TEXT COMMAND... expects the command to fail, and to say that.
refused() {
  local output
  output=$("${@:2}" 2>&1) && die "'${*:2}' has succeeded"
  expect_in "the refusal of '${*:2}'" "$output" "$1"
}

# Other users can then enter the mount, and run pmfusectl wherever the build is.
admit_users() {
  cd /
  fusermount3 -u "$mnt"
  quietly pmfuse "$pool" "$mnt" -o allow_other,suid,dev
  cd "$mnt" || die "cannot enter the mount"
  cp "$build_dir/bin/pmfusectl" "$scratch"
}
as_user() { setpriv --reuid 4242 --regid 4242 --clear-groups env PATH="$scratch:$PATH" "$@"; }

# make_tree DIRECTORY makes one with all that a copy could get wrong. It needs root.
make_tree() (
  mkdir -p "$1"/{sub/deeper,empty} && cd "$1" || exit
  head -c 1000000 /dev/urandom >large
  echo small >$'odd\n\e[1m\\name'
  truncate --size 3M sparse
  echo middle | dd of=sparse bs=1M seek=1 conv=notrunc status=none
  cp /bin/true set-id
  chown 4243:4244 set-id sub
  chmod 6755 set-id
  ln large sub/deeper/link
  ln -s nowhere dangling
  chown --no-dereference 4243 dangling
  mkfifo fifo
  mknod null c 1 3
  setfattr --name user.note --value hello large sub
  setfacl --modify user:4243:r large
  setfacl --default --modify group:4244:rx sub
  chmod 555 empty
  find . -exec touch --no-dereference --date '2020-02-02 02:02:02' {} +
)

# Deletes every snapshot too.
finish_with_snapshots() {
  local snapshots
  cd "$mnt" || die "cannot enter the mount"
  mapfile -t snapshots < <(pmfusectl snapshot list | sed '1d; s/^.\{21\}//')
  ((${#snapshots[@]} == 0)) || pmfusectl snapshot delete "${snapshots[@]}"
  finish
}
