#!/usr/bin/env bash
# tar and rsync carry a tree of awkward files onto the mount and off it again.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs tar rsync setfacl setfattr
needs_root "make device nodes and give files away"
begin "$(pick 128 2048)"

original=$scratch/original.tree
mkdir "$original"
cd "$original"
cp -a "$(pick /usr/include/linux/netfilter /usr/include)" headers
mkdir -m 1777 sticky
mkdir -m 2750 team
setfacl -m u:1234:rx -m d:g:70:rwx team || skip "the file system of $scratch has no ACLs"
seq 50000 >team/inherited
echo text >$'odd \xff\nname'
touch empty "$(printf 'n%.0s' {1..255})"
install -m 6755 -o 1234 -g 70 /bin/true set-id
ln set-id sticky/link
ln -s "$(printf 'long/%.0s' {1..800})" symlink
mkfifo fifo
mknod device b 259 70000
echo middle | dd of=sparse bs=1M seek=20 status=none
truncate --size 40M sparse
setfattr -n user.large -v "$(printf 'v%.0s' {1..3000})" empty
setfattr -n trusted.binary -v 0x00ff00 team
touch --date '1969-07-20 20:17:40.123456789' empty
touch --date '2100-01-01 00:00:00.5' fifo

with_tar() {
  local options=(--format=posix --sparse --acls --xattrs --xattrs-include='*' --numeric-owner)
  mkdir "$2"
  tar "${options[@]}" -C "$1" -c . | tar "${options[@]}" --warning=no-timestamp -C "$2" -xp
}
with_rsync() { rsync -aHAXS --numeric-ids --modify-window=-1 "$1/" "$2"; }

cd "$mnt"
for tool in tar rsync; do "with_$tool" "$original" $tool; done
remount
for tool in tar rsync; do
  "with_$tool" $tool "$scratch/$tool"
  for copy in $tool "$scratch/$tool"; do
    expect_same_trees "$original" "$copy"
    (($(du -k "$copy/sparse" | cut -f 1) < 1024)) || die "$copy/sparse has lost its holes"
  done
done
finish
