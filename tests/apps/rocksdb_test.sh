#!/usr/bin/env bash
# RocksDB's db_bench fills, overwrites and compacts a database, and then finds every key.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs db_bench ldb
begin "$(pick 512 2048)"
keys=$(pick 20000 1000000)

bench() {
  quietly db_bench --db=db --num="$keys" --write_buffer_size="$(pick 262144 8388608)" "$@"
}
scan() { ldb --db=db --hex scan | cksum; }

bench --benchmarks=fillseq,overwrite,compact
bench --benchmarks=overwrite --use_existing_db --sync --threads=2 --writes=$((keys / 50))
before=$(scan)

remount
expect_equal "the checksum of all keys and values" "$(scan)" "$before"
expect_equal "the consistency check" "$(ldb --db=db checkconsistency)" OK
bench --benchmarks=readrandom --use_existing_db --verify_checksum
expect_in "random reads" "$(cat "$scratch/output")" "($keys of $keys found)"
finish
