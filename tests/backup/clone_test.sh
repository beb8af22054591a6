#!/usr/bin/env bash
# pmfusectl clone: what it keeps, leaves out and refuses, and that a failure leaves nothing.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
needs jq setfacl setfattr
needs_root "give files away"
begin 64
admit_users
make_tree tree
used_kib() { df --output=used . | tail -n 1; }

mkdir inheriting
chmod g+s inheriting
setfacl --default --modify user:4242:rwx inheriting
before=$(used_kib)
pmfusectl clone tree inheriting/copy
(($(used_kib) - before < 500)) || die "the clone has not shared its data"
expect_same_trees tree inheriting/copy
expect_equal "the blocks" "$(stat --format %b inheriting/copy/sparse)" "$(stat --format %b tree/sparse)"
expect_equal "what is beside it" "$(ls -A inheriting)" copy
pmfusectl clone tree/large file
cmp file tree/large
pmfusectl clone tree/dangling symlink
expect_equal "the symlink" "$(readlink symlink)" nowhere

quietly pmfusectl snapshot tree shot
pmfusectl clone shot restored
expect_same_trees tree restored
echo more >>restored/large
cmp shot/large tree/large

quietly pmfusectl snapshot tree/sub tree/sub/shot
pmfusectl coffer create tree/inner
touch tree/inner/file
answer=$(pmfusectl clone --json tree/ tree/sub/self 2>"$scratch/warnings")
expect_equal "what was left out" "$(jq -c '[.snapshots, .nested_coffers]' <<<"$answer")" \
  '[["tree/sub/shot"],["tree/inner"]]'
expect_in "the warnings" "$(<"$scratch/warnings")" "tree/sub/shot is a snapshot"
expect_equal "the clone in its source" "$(ls -A tree/sub/self/sub)$(ls -A tree/sub/self/inner)" deeper

refused "exists already" pmfusectl clone tree/large symlink
refused "another coffer, and pages" pmfusectl clone tree/large tree/inner/copy
refused "'cp -a'" pmfusectl clone tree/large "$scratch/elsewhere"
refused "in a snapshot" pmfusectl clone tree/large shot/copy
pmfusectl coffer delete --force tree/inner

# Another user gets neither root's set-id bits, nor files that they may not read.
install --directory --owner 4242 home
rm restored/null
chmod 555 restored
expect_in "the warning" "$(as_user pmfusectl clone restored home/copy 2>&1)" "did not keep an owner"
expect_equal "the modes" "$(stat --format '%u %a' home/copy home/copy/set-id | xargs)" "4242 555 4242 755"
chmod 600 restored/large
refused "Permission denied" as_user pmfusectl clone restored home/other
refused "Permission denied" as_user pmfusectl clone restored/sparse other
expect_equal "what the failure has left" "$(ls -A home)" copy

# Longer than any path, and deeper than the limit on descriptors.
mkdir -p "deep/$(printf 'a-name-of-twenty-five-bytes/%.0s' {1..200})"
(ulimit -n 32 && pmfusectl clone deep deep-copy)
expect_equal "the depth" "$(find deep-copy -printf . | wc -c)" 201
finish_with_snapshots
