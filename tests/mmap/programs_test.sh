#!/usr/bin/env bash
# programs_test.sh PROGRAM runs a real program with direct mappings, and shows that they were direct.
set -euo pipefail
# shellcheck source=../apps/app.sh
source "$(dirname "$0")/../apps/app.sh"
unset PMEM_IS_PMEM_FORCE PMEM2_FORCE_GRANULARITY

# mapped [--dax] -- COMMAND... prints the command's output. Every mapping that it wanted must be direct.
mapped() {
  local errors stats
  errors=$(mktemp -p "$scratch")
  pmfusectl run --stats "$@" 2>"$errors" || die "'$*' failed:"$'\n'"$(<"$errors")"
  stats=$(<"$errors")
  expect_in "the counts of '$*'" "$stats" $'\n  mmap  '
  [[ $stats != *"not mapped directly"* ]] || die "'$*' left a mapping to the kernel:"$'\n'"$stats"
}

test_pmdk() {
  needs pmempool
  local user=$build_dir/tests/bin/mmap_pmdk_user
  expect_equal "is_pmem through the mount" "$("$user" is-pmem plain)" 0
  expect_equal "is_pmem" "$(mapped -- "$user" is-pmem file)" 1
  expect_equal "what it stored" "$(head -c 6 file)" stored
  expect_equal "the granularity through the mount" "$("$user" granularity file)" page
  expect_equal "the granularity" "$(mapped -- "$user" granularity file)" "cache line"

  mapped -- "$user" transfer bank 5000 >/dev/null
  pmfusectl run -- "$user" transfer bank 1000000000 >"$scratch/commits" &
  local writer=$!
  until [[ -s $scratch/commits ]]; do kill -0 $writer && sleep 0.01; done
  kill -KILL $writer
  wait $writer 2>/dev/null && die "the writer ended by itself"
  remount
  local found
  found=$(mapped -- "$user" audit bank)
  ((found >= $(tail -n 1 "$scratch/commits"))) || die "only $found commits have survived"
  expect_in "the pool" "$(pmfusectl run -- pmempool check -v bank)" "bank: consistent"
  expect_equal "the commits through the mount" "$("$user" audit bank)" "$found"
}

test_fio() {
  needs fio
  fio --enghelp | grep -qw libpmem || skip "this fio has no libpmem engine"
  local job=(fio --name job --size "$(pick 16M 256M)" --bs 4k --rw randwrite --verify crc32c
    --verify_state_save 0)
  mapped -- "${job[@]}" --ioengine libpmem --direct 1 --sync 1 --numjobs 2 >/dev/null
  remount
  quietly "${job[@]}" --ioengine psync --numjobs 2 --verify_only
}

test_lmdb() {
  needs mdb_dump mdb_copy
  local writer=$build_dir/tests/bin/crashtest_lmdb_writer commits
  commits=$(pick 300 5000)
  for flag in "" writemap; do
    # shellcheck disable=SC2086
    mapped --dax -- "$writer" 1 "$commits" $flag >/dev/null
    # mdb_copy writes from its mapping.
    mapped --dax -- mdb_copy -n db copy
    remount
    for database in db copy; do
      expect_equal "the last values in $database $flag" \
        "$(mdb_dump -n -p "$database" | grep -c " value $commits ")" 20
    done
    rm db* copy*
  done
}

test_sqlite() {
  needs sqlite3
  local commits writers=() settings=(-bail -cmd '.timeout 600000' -cmd 'PRAGMA mmap_size = 100000000')
  commits=$(pick 200 5000)
  sqlite3 db 'PRAGMA journal_mode = WAL; CREATE TABLE rows(body BLOB, digest BLOB)' >/dev/null
  # This one has the files mapped before the writers come, and keeps them so.
  coproc mapped --dax -- sqlite3 "${settings[@]}" db
  local keeper=$COPROC_PID to_keeper=${COPROC[1]}
  echo 'SELECT count(*) FROM rows;' >&"$to_keeper"
  until [[ ${line:-} == 0 ]]; do read -r line <&"${COPROC[0]}"; done
  for _ in 1 2 3; do
    seq "$commits" | sed 's/.*/WITH new(body) AS MATERIALIZED (SELECT randomblob(1 + & * 37 % 9000)) \
      INSERT INTO rows SELECT body, sha3(body) FROM new; PRAGMA wal_checkpoint;/' |
      mapped --dax -- sqlite3 "${settings[@]}" db >/dev/null &
    writers+=($!)
  done
  for writer in "${writers[@]}"; do wait "$writer"; done
  printf 'DELETE FROM rows WHERE rowid %% 3 = 0; VACUUM;\n.quit\n' >&"$to_keeper"
  wait "$keeper"
  remount
  expect_equal "the rows, and those that are intact" \
    "$(sqlite3 db 'PRAGMA integrity_check; SELECT count(*), sum(digest = sha3(body)) FROM rows')" \
    "ok"$'\n'"$((2 * commits))|$((2 * commits))"
}

# One fsx maps directly, beside one that uses the mount, and a reader of the first one's file.
test_fsx() {
  PATH=$PATH:$cache_dir/conformance/bin
  command -v fsx >/dev/null || die "skipped: tools/conformance.sh builds fsx, and runs this" 77
  local configuration=$source_dir/tests/posix/fsx.toml options=(-N "$(pick 3000 30000)" -P "$scratch")
  sed 's/^flen .*/flen = 5000000/; s/^max .*/max = 3000000/' "$configuration" >"$scratch/large.toml"
  fsx -f "$configuration" "${options[@]}" -S 8 plain &
  local plain=$!
  mapped --dax -- fsx -f "$configuration" "${options[@]}" -S 7 small
  mapped --dax -- fsx -f "$scratch/large.toml" -N "$(pick 400 4000)" -P "$scratch" -S 9 large
  # With no mapping left open, its copies share pages, which the next mapping has to unshare.
  sed 's/^mapread .*/mapread = 0/' "${configuration%.toml}-clones.toml" >"$scratch/clones.toml"
  mapped --dax -- fsx -f "$scratch/clones.toml" -N "$(pick 400 4000)" -P "$scratch" -S 11 clones
  pmfusectl run --dax -- fsx -f "$configuration" "${options[@]}" -S 10 watched &
  local watched=$!
  while kill -0 $watched 2>/dev/null; do
    cp watched copy 2>/dev/null || true
    sleep 0.05
  done
  wait $watched
  wait $plain
}

begin "$(pick 256 2048)"
"test_$1"
finish
