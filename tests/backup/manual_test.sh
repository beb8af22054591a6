#!/usr/bin/env bash
# Runs the commands of docs/backup.md as they are written, with only their paths changed.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
needs jq rsync setfacl setfattr
needs_root "give files away"
begin 64
make_tree db
mkdir tenants
pmfusectl coffer create --quota 10M --mode sync --checksums off tenants/alice
pmfusectl coffer create --checksums on $'tenants/alice/odd \\ \xff\nname'
pmfusectl coffer create --direct --quota 4M fast
make_tree tenants/alice/tree
for coffer in fast tenants/alice/odd*; do echo data >"$coffer/file"; done
chown 4242 tenants/alice

new=$scratch/new
mkdir "$new" "$scratch/backup"
quietly pmfuse "$pool.new" "$new" -o size=64M
stop_servers() { fusermount3 -uqz "$new"; rm -f "$pool.new"; }

# shellcheck disable=SC2016 # The backticks are those of Markdown.
sed -n '/^```sh$/,/^```$/{/^```/!p}' "$source_dir/docs/backup.md" |
  sed "s| /backup/| $scratch/backup/|g; s|\([>\"]\)/backup/|\1$scratch/backup/|g; s|/mnt/new|$new|g; s|/mnt/pm|$mnt|g" \
    >"$scratch/commands"
quietly bash -euo pipefail "$scratch/commands"

for copy in db from-tar/db from-rsync/db "$new/db"; do expect_same_trees db.damaged "$copy"; done
expect_same_trees tenants/alice/tree "$new/tenants/alice/tree"
expect_equal "the content" "$(digest "$new")" "$(digest .)"
expect_equal "a coffer's owner" "$(stat --format %u "$new/tenants/alice")" 4242
settings() { pmfusectl coffer list --json "$1" | jq -c '.coffers[] | [.path, .mode, .quota_bytes, .checksums]'; }
expect_equal "the coffers" "$(settings "$new")" "$(settings .)"
expect_equal "the snapshots" "$(pmfusectl snapshot list --json | jq -c .snapshots)" "[]"
unmount_and_check
