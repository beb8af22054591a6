# What installing the package again does to running mounts. For use in the sandbox.
# shellcheck shell=bash disable=SC2154,SC2016

as_nobody() { setpriv --reuid nobody --regid nogroup --init-groups "$@"; }

# restarts_of MOUNT [RUNNER]
restarts_of() { "${@:2}" pmfusectl stats --json "$1" | jq -j '.restarts, " ", .program_replaced'; }

# serve NAME [PROGRAM [ARGUMENT...]] starts a daemon in front, as $!.
serve() {
  mkdir "$1"
  "${2:-pmfuse}" -fq -o size=16M "${@:3}" "$1.pool" "$1" &
  until mountpoint -q "$1"; do kill -0 $! && sleep 0.05; done
}

mount_all_kinds() {
  mkdir by-root bound "$odd_name" covered inner
  mount -t pmfuse -o size=16M by-root.pool by-root
  mount --bind by-root bound
  pmfuse -q -o size=16M odd.pool "$odd_name"

  # Only the last of this daemon's three mounts can be asked.
  pmfuse -q -o size=16M covered.pool covered
  mkdir covered/inner
  touch covered/file bound-file
  mount --bind covered/file bound-file
  mount --bind covered/inner inner
  pmfuse -q -o size=16M cover.pool covered

  # Root cannot enter this mount, and its owner reaches it only through a further group.
  groupadd pmfuse-team
  usermod --append --groups pmfuse-team nobody
  install -d -m 770 -g pmfuse-team team
  as_nobody sh -ec 'mkdir team/mnt; pmfuse -q -o size=16M team/pool team/mnt'

  mkdir trace own-build
  serve refusing pmfuse --record trace
  cp /usr/bin/pmfuse own-build
  serve foreign own-build/pmfuse
  serve dead
  kill -KILL $!
  wait $! 2>/dev/null || true
  serve stopped
  stopped_daemon=$!
  kill -STOP $!
}

# check_upgrade PACKAGE
check_upgrade() {
  say "an upgrade restarts the mounts that it can, and names the others"
  local odd_name=$'two  words, $(exit) \\x41 \xc3\xa9\n' stopped_daemon output mount
  mkdir upgrade && cd upgrade || return
  mount_all_kinds
  exec 7>by-root/held 8>"$odd_name/held" 9>refusing/held

  output=$(dpkg --install "$1" 2>&1) || die "the upgrade failed:"$'\n'"$output"
  kill -CONT "$stopped_daemon"
  say "$output"
  expect_equal "the package" "$(dpkg-query -W -f '${db:Status-Status}' pmfuse)" installed
  for mount in by-root "$odd_name" inner covered; do
    expect_equal "the restarts of $mount" "$(restarts_of "$mount")" "1 false"
  done
  expect_equal "the restarts of a user's mount" "$(restarts_of team/mnt as_nobody)" "1 false"
  expect_equal "the restarts of another build" "$(restarts_of foreign)" "0 false"
  expect_equal "the restarts of a daemon that refuses" "$(restarts_of refusing)" "0 true"
  expect_in "the upgrade" "$output" "$PWD/by-root: Restarted as /usr/bin/pmfuse"
  expect_in "the upgrade" "$output" "$PWD/refusing was not restarted: the old daemon goes on serving"
  expect_in "the upgrade" "$output" "$PWD/dead was not restarted: $PWD/dead is a stale mount"
  expect_in "the upgrade" "$output" "$PWD/stopped was not restarted: its daemon gave no answer"
  expect_equal "the warnings" "$(grep -c 'was not restarted' <<<"$output")" 3
  expect_in "the doctor" "$(pmfusectl doctor refusing || true)" "pmfusectl restart $PWD/refusing"

  echo kept >&7 && echo kept >&8 && echo kept >&9
  exec 7>&- 8>&- 9>&-
  expect_equal "the held files" "$(cat {bound,"$odd_name",refusing}/held | xargs)" "kept kept kept"
  umount bound by-root
  flock --shared --nonblock by-root.pool true || die "umount left the restarted daemon running"
  fsck.pmfuse -n by-root.pool
  umount "$odd_name" bound-file inner covered refusing foreign dead stopped
  umount covered
  as_nobody fusermount3 -u team/mnt
  cd ..
}
