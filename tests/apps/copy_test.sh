#!/usr/bin/env bash
# cp -a copies /usr/include, or in the quick form a part of it, and the copy compares equal.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs getfattr
needs_root "keep the files' owners"
original=$(pick /usr/include/linux /usr/include)
begin $(($(du -sm "$original" | cut -f 1) * 5 / 4 + 64))

cp -a "$original" copy
remount
expect_same_trees "$original" copy
finish
