#!/usr/bin/env bash
# pmfusectl snapshot: what it makes, lists, deletes and refuses, and what the kernel shows afterwards.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
needs jq setfacl setfattr lsattr
needs_root "give files away"
begin 64
admit_users
make_tree tree
chattr +d tree/large
pmfusectl coffer create tree/inner
echo hidden >tree/inner/file

# The kernel has cached that the name is missing, and the listing and link count of its directory.
mkdir shots
[[ ! -e shots/one && -z $(ls shots) && $(stat --format %h shots) == 2 ]]
answer=$(pmfusectl snapshot --json tree shots/one 2>"$scratch/warnings")
expect_equal "the nested coffers" "$(jq -c .nested_coffers <<<"$answer")" '["tree/inner"]'
expect_in "the warning" "$(<"$scratch/warnings")" "tree/inner is another coffer"
expect_equal "the directory" "$(ls shots) $(stat --format %h shots)" "one 3"
expect_equal "the nested coffer" "$(ls -A shots/one/inner)" ""
expect_equal "the content" "$(digest shots/one)" "$(digest tree | grep -v inner/file)"
expect_equal "the flags" "$(cd shots/one && lsattr large sparse)" "$(cd tree && lsattr large sparse)"

for way in env "pmfusectl run --eager --"; do
  for change in 'echo >>large' 'rm large' 'touch new' 'chmod 0 sub' 'chattr -d large' 'mv large x'; do
    # shellcheck disable=SC2086 # The way is several words.
    refused "Read-only file system" $way sh -c "cd shots/one && $change"
  done
done
refused "Read-only file system" rm -r shots/one
refused "inside a snapshot" pmfusectl coffer create shots/one/coffer
if [[ ${PMFUSE_APPS_CACHE:-} != writeback ]] && pmfusectl run --eager -- test -w shots/one/large; then
  die "a direct client calls a snapshot writable"
fi

refused "exists already" pmfusectl snapshot tree shots/one
refused "another coffer" pmfusectl snapshot tree tree/inner/new/shot
[[ ! -e tree/inner/new ]] || die "a refused snapshot has left its parent"
refused "another file system" pmfusectl snapshot tree "$scratch/shot"
refused "not in a pmfuse mount" pmfusectl snapshot "$scratch" shot
refused "not a directory" pmfusectl snapshot tree/large shot
refused "inside a snapshot" pmfusectl snapshot tree shots/one/shot
refused "give 'DIR TO'" pmfusectl snapshot tree
refused "not the top directory of a snapshot" pmfusectl snapshot delete tree
refused "not the top directory of a snapshot" pmfusectl snapshot delete shots/one/sub
chown 4242 shots
refused "only root and the user who mounted it" as_user pmfusectl snapshot tree shots/mine
refused "only root and the user who mounted it" as_user pmfusectl snapshot delete shots/one
mkdir -p private/open
chmod 700 private
refused "keeps some users away" pmfusectl snapshot private/open shots/leak
quietly pmfusectl snapshot private/open .snapshots/new/safe
refused "Permission denied" as_user ls .snapshots/new/safe

mkdir list
quietly pmfusectl snapshot ./list $'shots/odd\n\e'
expect_equal "the list" "$(pmfusectl snapshot --list --json | jq -r '.snapshots[].path' | xargs -d '\n')" \
  './.snapshots/new/safe ./shots/odd\x0a\x1b ./shots/one'
expect_in "the table" "$(pmfusectl snapshot list "$mnt/shots/")" "  $mnt/shots/one"

# Whoever is inside a deleted snapshot keeps open files, and finds no names.
exec 3<shots/one/large 4<shots/one/sub
expect_equal "a listing" "$(ls /dev/fd/4/)" deeper
refused "No such file" pmfusectl snapshot --delete missing shots/one $'shots/odd\n\e'
expect_equal "the directory" "$(ls shots) $(stat --format %h shots)" " 2"
[[ ! -e shots/one/large && ! -e /dev/fd/4/deeper ]] || die "a deleted name is still there"
expect_equal "the listing" "$(ls /dev/fd/4/)" ""
expect_equal "the links" "$(stat --dereference --format %h /dev/fd/3)" 0
cmp - tree/large <&3
exec 3<&- 4<&-
pmfusectl coffer delete --force tree/inner

# The space of such a file comes back when it is closed.
used_mib() { pmfusectl sync . && df --block-size 1M --output=used . | tail -n 1; }
before=$(used_mib)
mkdir -p held/below
head --bytes 8M /dev/urandom >held/below/file
quietly pmfusectl snapshot held shots/held
exec 3<shots/held/below/file 4<shots/held/below
rm -r held
quietly pmfusectl snapshot delete shots/held
(($(used_mib) >= before + 7)) || die "an open file has lost its space"
[[ ! -e /dev/fd/4/file ]] || die "an open file has kept its name"
exec 3<&- 4<&-
deadline=$((SECONDS + 30))
until (($(used_mib) <= before + 2)); do
  ((SECONDS < deadline)) || die "a closed file has kept its space"
  sleep 0.05
done

# A user's own mount needs no root for any of this.
as_nobody() { setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups env PATH="$scratch:$PATH" "$@"; }
if as_nobody test -w /dev/fuse; then
  cp "$build_dir/bin/pmfuse" "$scratch"
  install --directory --owner nobody "$scratch/own" "$scratch/own/mnt"
  stop_servers() { umount --lazy --internal-only "$scratch/own/mnt" 2>/dev/null; }
  quietly as_nobody sh -ec "cd '$scratch/own'; pmfuse pool mnt -o size=16M; cd mnt
    mkdir d; seq 9999 >d/f; pmfusectl snapshot d .snapshots/one; echo new >d/f
    pmfusectl clone .snapshots/one back; pmfusectl snapshot delete .snapshots/one
    seq 9999 | cmp - back/f; cd ..; fusermount3 -u mnt"
fi
finish_with_snapshots
