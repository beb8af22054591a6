"""Real programs keep their promises through a power cut. Each is judged by its own tools."""

from harness import CACHE_MODES, EFFORT, FILL, FULL_POOL, CrashTest, main

# Each program prints N once its Nth change is durable. The next may be there too, or not.
LAST = "last=$(tail -n 1); last=${last:-0}\n"
COUNT_IS_RIGHT = """
echo "found change $count, after $last was acknowledged"
[ "$count" = "$last" ] || [ "$count" = $((last + 1)) ]
"""

SQLITE_SETUP = """sqlite3 db "PRAGMA journal_mode={};
  CREATE TABLE account(id INTEGER PRIMARY KEY, balance);
  INSERT INTO account VALUES (1, 100), (2, 0);
  CREATE TABLE transfer(note); CREATE INDEX by_note ON transfer(note)"
"""
SQLITE_TRANSFER = """BEGIN; UPDATE account SET balance = balance - 1 WHERE id = 1;
  INSERT INTO transfer VALUES (hex(randomblob(1500)));
  UPDATE account SET balance = balance + 1 WHERE id = 2; COMMIT;
"""
SQLITE_CHECK = f"""{LAST}
set -- $(sqlite3 db 'PRAGMA integrity_check; SELECT count(*) FROM transfer;
                     SELECT balance FROM account ORDER BY id')
count=$2; echo "$@"
[ "$*" = "ok $count $((100 - count)) $count" ] || exit 1
{COUNT_IS_RIGHT}"""

GIT_SETUP = """set -e; git init -q --template=
git config user.name A; git config user.email a@example.org
git config gc.auto 0; git config core.fsync all
echo 0 >file; git add file; git commit -qm 0
"""
# Git renames the branch into place, and does not sync its directory.
GIT_COMMITS = (
    "for i in 1 2; do echo $i >file; git commit -qam $i; sync .git/refs/heads; echo $i; done"
)
GIT_CHECK = f"""{LAST}
git fsck --strict --no-dangling && count=$(git show HEAD:file) &&
  [ "$count" = "$(git log -1 --format=%s)" ] || exit 1
{COUNT_IS_RIGHT}"""

# LMDB commits by overwriting one of two header pages, and counts on a disk to keep a sector whole.
# Persistent memory does not, so a state is judged only if both headers are among those that a run
# with no crash goes through.
LMDB_HEADERS = "for page in 0 1; do dd if=db bs=4k skip=$page count=1 status=none | md5sum; done"
LMDB_SETUP = f"""set -e; crashtest_lmdb_writer 0 0; mkdir trial; cd trial
for last in $(seq 0 {{last}}); do
  cp ../db db; crashtest_lmdb_writer 1 $last {{flags}}; {LMDB_HEADERS}
done >../whole
"""
LMDB_CHECK = f"""{LAST}
{LMDB_HEADERS} | grep -qvxFf whole && exit 0
echo judged >>"$OLDPWD/judged"
set -- $(mdb_dump -n -p db | awk '$1 == "value" {{ print $2 }}' | uniq -c)
echo "$@"; count=$2
[ $# = 2 ] && [ "$1" = 20 ] || exit 1
{COUNT_IS_RIGHT}"""


class Applications(CrashTest):
    def run_sqlite(self, judge, journal, synchronous, *options):
        script = []
        for number in range(1, 3 + min(EFFORT, 50)):
            # Through echo, since sqlite3 would buffer its own output.
            script += [SQLITE_TRANSFER, f".shell echo {number}"]
        program = ["sqlite3", "-bail", "db", f"PRAGMA synchronous={synchronous}", *script]
        judge(program, SQLITE_CHECK, *options, setup=SQLITE_SETUP.format(journal))

    def test_sqlite_with_a_rollback_journal(self):
        for cache in CACHE_MODES:
            with self.subTest(cache):
                self.run_sqlite(self.assert_holds, "DELETE", "EXTRA", "-o", f"cache={cache}")

    def test_sqlite_with_a_write_ahead_log(self):
        # Its index is a shared mapping, which cache=none lacks before Linux 6.6.
        for options in ["cache=writethrough", "cache=writeback", "flush=msync"]:
            with self.subTest(options):
                self.run_sqlite(self.assert_holds, "WAL", "FULL", "-o", options)

    def test_sqlite_that_does_not_sync_is_caught(self):
        self.run_sqlite(self.assert_caught, "WAL", "OFF", "-o", "persist_interval=3600s")

    def test_git_commit(self):
        self.env |= {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
        self.assert_holds(GIT_COMMITS, GIT_CHECK, setup=GIT_SETUP)

    def test_what_follows_an_fsync_may_refer_to_a_file_named_before_it(self):
        """As git's reflog does. With this interval only an fsync makes anything durable."""
        program = """echo x >a/new; sync a/new; ln a/new a/object
                     echo y >b/lock; sync b/lock; echo object >>log"""
        check = "! grep -q object log || test -e a/object"
        self.assert_holds(
            program, check, "-o", "persist_interval=3600s", setup="mkdir a b; touch log"
        )

    def test_lmdb(self):
        last = 3 * EFFORT
        judged = self.folder / "judged"
        for cache, flags in [
            ("writethrough", ""),
            ("writethrough", "writemap"),
            ("writeback", "writemap"),
        ]:
            with self.subTest(cache=cache, flags=flags):
                judged.write_text("")
                setup = LMDB_SETUP.format(last=last, flags=flags)
                program = f"crashtest_lmdb_writer 1 {last} {flags}"
                self.assert_holds(
                    program, LMDB_CHECK, "-o", f"cache={cache}", setup=setup, images=100
                )
                self.assertGreaterEqual(judged.read_text().count("judged"), last)

    def test_save_by_rename_needs_no_fsync(self):
        program = "for i in 1 2 3; do seq $i 9000 >new; mv new file; done"
        check = 'first=$(head -n 1 file) && seq "$first" 9000 | cmp - file'
        for cache in CACHE_MODES:
            with self.subTest(cache):
                self.assert_holds(
                    program, check, "-o", f"cache={cache}", setup="seq 0 9000 >file", states=7
                )

    def test_save_by_rename_on_a_pool_that_fills(self):
        program = """for count in 20000 90000 10000; do
                       if seq $count >new; then mv new file; else rm new; echo full; fi
                     done | grep -x full"""
        check = """count=$(wc -l <file)
                   case $count in 5|20000|10000) seq "$count" | cmp - file;; *) exit 1; esac"""
        for cache in CACHE_MODES:
            with self.subTest(cache):
                self.assert_holds(
                    program,
                    check,
                    *FULL_POOL,
                    "-o",
                    f"cache={cache}",
                    setup=f"seq 5 >file; {FILL}",
                    images=100,
                )

    def test_aio_log(self):
        for cache in CACHE_MODES:
            with self.subTest(cache):
                self.assert_holds(
                    ["crashtest_aio_log", "write"],
                    "crashtest_aio_log check",
                    "-o",
                    f"cache={cache}",
                    images=200,
                )


if __name__ == "__main__":
    main()
