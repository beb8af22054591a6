#!/usr/bin/env bash
# The installed library: it exports exactly the pinned symbols, which are those of its header and
# its man page, and the example builds against it and runs, on a pool and in a direct coffer.
source "$(dirname "$0")/../support/script.sh"
make_scratch
install_build "$scratch"
cd "$scratch"
PATH=$scratch/bin:$PATH
PKG_CONFIG_PATH=$(dirname "$(find "$scratch" -name pmfuse.pc)")
export PKG_CONFIG_PATH LC_ALL=C
library_dir=$(pkg-config --variable libdir pmfuse)

exported=$(nm -D --defined-only "$library_dir/libpmfuse.so" | awk '$2 != "A" { print $3 }' | sort)
expect_equal "the exported symbols" "$exported" "$(grep -v '^#' "$source_dir/tests/client/symbols.txt" | sort)"
functions_in() { grep -oE 'pmfuse_[a-z_]+\(' "$1" | tr -d '(' | sort -u; }
names=$(cut -d @ -f 1 <<<"$exported" | sort)
expect_equal "the header's functions" "$(functions_in include/pmfuse/pmfuse.h)" "$names"
expect_equal "the man page's functions" "$(functions_in "$source_dir/docs/man/libpmfuse.3.scd")" "$names"

read -ra flags < <(pkg-config --cflags --libs pmfuse)
cc -std=c99 -Wall -Wextra -Wpedantic -Werror share/doc/pmfuse/examples/notes.c "${flags[@]}" \
  -Wl,-rpath,"$library_dir" -o notes

mkfs.pmfuse --size 32M pool >/dev/null
./notes pool milk "two litres"
./notes pool milk "one litre"
expect_equal "the notes in the pool" "$(./notes pool)" "milk: one litre"
expect_failure 1 "missing" ./notes missing

[[ -r /dev/fuse && -w /dev/fuse ]] || skip "the rest needs /dev/fuse"
mkdir mnt
pmfuse pool mnt
expect_equal "the note on the mount" "$(<mnt/notes/milk)" "one litre"
pmfusectl coffer create --direct mnt/shared >/dev/null
./notes mnt/shared eggs six
expect_equal "the coffer's note on the mount" "$(<mnt/shared/notes/eggs)" six
printf twelve >mnt/shared/notes/eggs
expect_equal "the notes in the coffer" "$(./notes mnt/shared)" "eggs: twelve"
