#!/usr/bin/env bash
# Snapshots of a busy SQLite database recover from a clone, with a rollback journal and with a WAL.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
needs sqlite3
begin "$(pick 128 1024)"
writer=
stop_servers() { [[ -z $writer ]] || kill "$writer"; }
query() { sqlite3 -bail -cmd '.timeout 600000' "$@"; }

# A small cache makes each transaction write before it commits.
transfer='BEGIN IMMEDIATE;
  UPDATE accounts SET balance = balance - 1, filler = randomblob(900) WHERE id % 2 = 0;
  UPDATE accounts SET balance = balance + 1, filler = randomblob(900) WHERE id % 2 = 1; COMMIT;'

for journal in delete wal; do
  mkdir live
  quietly query live/db "PRAGMA journal_mode = $journal;
    CREATE TABLE accounts(id INTEGER PRIMARY KEY, balance, filler); CREATE INDEX i ON accounts(filler);
    INSERT INTO accounts SELECT value, 0, randomblob(900) FROM generate_series(1, 100)"
  sqlite3 -bail -cmd '.timeout 600000' -cmd 'PRAGMA cache_size = 10' live/db < <(yes "$transfer" || true) &
  writer=$!
  # Until enough snapshots have held some of its work.
  for ((good = 0; good < $(pick 4 200); good += transfers > 0)); do
    quietly pmfusectl snapshot live shot
    kill -0 "$writer"
    pmfusectl clone shot copy
    expect_equal "the checks with the journal $journal" "$(query copy/db 'PRAGMA integrity_check;
      SELECT count(*), sum(balance), count(DISTINCT abs(balance)) FROM accounts' | xargs)" "ok 100|0|1"
    transfers=$(query copy/db 'SELECT max(balance) FROM accounts')
    pmfusectl snapshot delete shot
    rm -r copy
  done
  stop_servers
  wait "$writer" || true
  writer=
  rm -r live
done
finish
