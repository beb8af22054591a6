#!/usr/bin/env bash
# Three processes fill one SQLite database in WAL mode, which shares memory through a mapping.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs sqlite3
begin "$(pick 128 1024)"
commits=$(pick 200 10000)

expect_equal "the journal mode" "$(sqlite3 db 'PRAGMA journal_mode = WAL')" wal
sqlite3 db 'CREATE TABLE rows(body BLOB, digest BLOB); CREATE INDEX by_digest ON rows(digest)'
writers=()
for _ in 1 2 3; do
  seq "$commits" | sed 's/.*/WITH new(body) AS MATERIALIZED (SELECT randomblob(1 + & * 37 % 9000)) \
    INSERT INTO rows SELECT body, sha3(body) FROM new;/' |
    sqlite3 -bail -cmd '.timeout 600000' -cmd 'PRAGMA synchronous = FULL' db &
  writers+=($!)
done
for writer in "${writers[@]}"; do wait "$writer"; done
sqlite3 db 'DELETE FROM rows WHERE rowid % 3 = 0; VACUUM'

remount
expect_equal "the integrity check" "$(sqlite3 db 'PRAGMA integrity_check')" ok
expect_equal "the rows, and those that are intact" \
  "$(sqlite3 db 'SELECT count(*), sum(digest = sha3(body)) FROM rows')" \
  "$((2 * commits))|$((2 * commits))"
finish
