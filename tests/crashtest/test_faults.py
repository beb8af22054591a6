"""The tests can fail. Each case passes as it is, and is caught once faults.cpp undoes a fix."""

import contextlib

from harness import BUILD, CALLS, FILL, FULL_POOL, CrashTest, main

CHECK_CALLS = f"{CALLS} check"


class NotCaught(AssertionError):
    pass


class Faults(CrashTest):
    def inject(self, faults):
        self.env["LD_PRELOAD"] = "libcrashtest_faults.so"
        self.env["LD_LIBRARY_PATH"] = str(BUILD / "tests/bin")
        self.env["PMFUSE_TEST_FAULTS"] = faults

    def assert_fix_is_needed(self, faults, said, program, check, *options, setup="", always=""):
        self.inject(always)
        self.assert_holds(program, check, *options, setup=setup, images=100, states=2)
        self.inject(f"{always} {faults}")
        try:
            self.assert_caught(program, check, *options, setup=setup, said=said)
        except AssertionError as error:
            raise NotCaught(error) from error

    def assert_writeback_is_needed(self, *arguments, **options):
        """A `sync` by anyone on the machine writes the stores back too, and spoils that run."""
        for _ in range(4):
            with contextlib.suppress(NotCaught):
                return self.assert_fix_is_needed(*arguments, **options)
        return self.assert_fix_is_needed(*arguments, **options)

    def test_a_rename_does_not_overtake_stores_through_a_mapping(self):
        calls = ["create a", "truncate a at=8192", "map a at=0 bytes=8192 stay"]
        program = [CALLS, "run", *calls, "rename a other=b"]
        self.assert_writeback_is_needed("mute", "b has zeros", program, CHECK_CALLS)

    def test_cp_copies_stores_through_a_mapping(self):
        program = """
import ctypes, mmap, os, subprocess
# Python's own mapping keeps a descriptor, and a child that closed it would write the store back.
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
file = os.open("sparse", os.O_RDWR)
start = libc.mmap(None, 1 << 20, mmap.PROT_WRITE, mmap.MAP_SHARED, file, ctypes.c_long(0))
os.close(file)
ctypes.memmove(start + 500000, b"stored", 6)
subprocess.run("cp --reflink=never sparse copy && sync copy && echo copied", shell=True, check=True)
"""
        self.assert_writeback_is_needed(
            "hide-writable",
            "the store is lost",
            ["/usr/bin/python3", "-c", program],
            "! grep -q copied || grep -q stored copy || ! echo the store is lost",
            setup="truncate -s 1M sparse",
        )

    def test_stores_through_a_mapping_on_a_full_pool_are_kept_or_refused(self):
        calls = ["create a", "truncate a at=1048576", "map a at=0 bytes=1048576", "fsync a"]
        program = [CALLS, "--full", "run", *calls]
        self.assert_holds(program, CHECK_CALLS, *FULL_POOL, setup=FILL, images=100)
        self.inject("hide-writable")
        # The daemon itself notices this loss, which ends the test before any check.
        trouble = self.crashtest(program, CHECK_CALLS, *FULL_POOL, setup=FILL, status=2)
        self.assertIn("could not be stored", trouble["message"])

    def test_aio_with_o_dsync_is_durable(self):
        program = ["crashtest_aio_log", "write"]
        options = ["-o", "persist_interval=3600s"]
        self.assert_fix_is_needed(
            "async-dio", "is lost", program, "crashtest_aio_log check", *options
        )

    def test_each_call_honours_o_sync(self):
        for cache, call in [
            ("writethrough", "copy b other=a at=0 bytes=4096 o_sync"),
            ("writethrough", "allocate b at=0 bytes=4096 o_sync"),
            ("none", "write b at=0 bytes=4096 o_dsync"),
        ]:
            with self.subTest(call):
                program = [CALLS, "run", "create a", "write a at=0 bytes=4096", "create b", call]
                options = ["-o", f"cache={cache},persist_interval=3600s"]
                self.assert_fix_is_needed(
                    "hide-sync", "has 0 bytes|is missing", program, CHECK_CALLS, *options
                )

    def test_persisting_starts_when_requests_pause(self):
        # On a disk file the interval is 1 s, so only the pause starts the persister in time.
        # On a busy machine the daemon may still be waiting for a CPU after that.
        program = """
daemon=$(pmfusectl stats --json . | sed -n 's/.*"pid": *\\([0-9]*\\).*/\\1/p')
test -d /proc/"$daemon"/task
echo data >file
sleep 0.8
while grep -qs '^State:.[RD]' /proc/"$daemon"/task/*/status; do sleep 0.01; done
echo synced
"""
        check = "! grep -q synced || grep data file"
        options = ["--persist-delay", 0, "-o", "flush=msync"]
        self.assert_holds(program, check, *options)
        self.assert_caught(program, check, *options, "-o", "persist_interval=3600s")

    def test_a_large_o_direct_append_survives_as_a_prefix(self):
        program = [CALLS, "run", "create a", "write a at=0 bytes=3145728 direct"]
        self.assert_fix_is_needed(
            "async-dio", "a has zeros at 0", program, CHECK_CALLS, always="slow-start"
        )

    def test_o_direct_on_a_full_pool_is_refused_for_want_of_space(self):
        program = [CALLS, "--full", "run", "create a", "write a at=0 bytes=524288 direct aio"]
        program += ["unlink a", "create a", "write a at=0 bytes=524288 direct"]
        self.assert_holds(program, CHECK_CALLS, *FULL_POOL, setup=FILL, images=50)
        self.inject("async-dio")
        trouble = self.crashtest(program, CHECK_CALLS, *FULL_POOL, setup=FILL, status=2)
        self.assertIn("Input/output error", trouble["message"])

    def test_the_random_calls_notice_a_fault(self):
        # Each run ends with a synchronous call that its fault breaks, so no later one can mend it.
        # The AIO write is into a hole, since the kernel waits for one that makes the file longer.
        for faults, seed, count in [("hide-sync", 46, 8), ("async-dio", 214, 10)]:
            with self.subTest(faults):
                program = [CALLS, "random", seed, count]
                options = ["-o", "persist_interval=3600s"]
                self.assert_fix_is_needed(faults, "survived", program, CHECK_CALLS, *options)


if __name__ == "__main__":
    main()
