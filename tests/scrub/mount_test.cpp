// Checksums and scrubs as a user meets them: through a mount, and as a direct client.
#include <pmfuse/pmfuse.h>

#include <csignal>
#include <thread>

#include "monitoring/fixture.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;
using testing::Not;

class Scrubs : public MountTest {
 protected:
  // Where those bytes are in the pool.
  static Offset find_in_pool(const MountedPool& mount, std::string_view bytes) {
    ask_daemon(mount.path(), {kSyncCommand}).value();
    const std::size_t at = read_file(mount.pool().path()).find(bytes);
    require(at != std::string::npos, "the bytes are not in the pool");
    return at;
  }
  static void store_in_pool(const MountedPool& mount, Offset offset, std::string_view bytes) {
    must(
        pwrite(open_file(mount.pool().path(), O_WRONLY).get(), bytes.data(), bytes.size(), offset));
  }
  static void flip(const MountedPool& mount, std::string_view bytes) {
    store_in_pool(mount, find_in_pool(mount, bytes),
                  std::string(1, static_cast<char>(bytes[0] ^ 1)));
  }
  static std::string page_of(std::string_view data, std::size_t index) {
    return std::string(data.substr(index * kPageBytes, kPageBytes));
  }

  const std::string data_ = noise(1, 8 * kPageBytes);
};

TEST_F(Scrubs, AFlippedByteIsRefusedListedAndHealed) {
  MountedPool mount = small_mount();
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; pmfusectl scrub ."), Succeeds());
  write_file(mount / "c/big", data_);
  write_file(mount / "new\nline", "inline data");
  ASSERT_THAT(mount.shell("ln -s a-target link"), Succeeds());
  for (const std::string& bytes : {page_of(data_, 2), page_of(data_, 3), page_of(data_, 6)})
    flip(mount, bytes);
  flip(mount, "inline data");
  flip(mount, "a-target");
  mount.remount();
  EXPECT_THAT(mount.shell("pmfusectl health ."), Prints(""));

  for (const char* command : {"cat c/big", "cat new*", "readlink -v link"}) {
    for (const char* way : {"", "pmfusectl run --eager --"}) {
      EXPECT_THAT(mount.shell(fmt::format("{} {} >/dev/null", way, command)),
                  FailsWith(1, "Input/output error"));
    }
  }
  EXPECT_THAT(mount.log(), AllOf(HasSubstr("bytes 8192-12287 of \"/c/big\""),
                                 HasSubstr("bytes 0-10 of \"/new\\nline\""),
                                 HasSubstr("bytes 0-7 of \"/link\"")));
  EXPECT_TRUE(mount.shell("dd if=c/big bs=4k skip=4 count=2 status=none").output ==
              data_.substr(4 * kPageBytes, 2 * kPageBytes));
  EXPECT_THAT(mount.shell("pmfusectl health ."), FailsWith(1, "checksum: "));
  EXPECT_THAT(mount.shell("pmfusectl stats --prometheus .").output,
              ContainsRegex("pmfuse_bad_checksums_total[^ ]* [1-9]"));

  const Finished scrub = mount.shell("pmfusectl scrub .");
  EXPECT_THAT(scrub,
              AllOf(FailsWith(4, "/c/big: bad data checksum in bytes 8192-16383, 24576-28671"),
                    FailsWith(4, "/new\\x0aline: bad data checksum in bytes 0-10"),
                    FailsWith(4, "/link: bad data checksum")));
  const nlohmann::json status = json_from(mount, "pmfusectl scrub --status --json .");
  EXPECT_EQ(status["state"], "finished");
  EXPECT_EQ(status["damaged"], 3);
  EXPECT_EQ(status["findings"][2]["ranges"][1]["offset"], 6 * kPageBytes);

  must(pwrite(open_file(mount / "c/big", O_WRONLY).get(), data_.data(), data_.size(), 0));
  EXPECT_THAT(mount.shell("printf 'other bytes' | dd of=\"$(echo new*)\" conv=notrunc status=none; "
                          "rm link; pmfusectl scrub . >/dev/null; pmfusectl health ."),
              Prints(""));
  expect_sound(mount);
}

TEST_F(Scrubs, TheCLibraryRefusesAndHealsAPage) {
  MountedPool mount = small_mount();
  write_file(mount / "f", data_);
  flip(mount, page_of(data_, 1));
  mount.remount();
  pmfuse_fs* const fs = pmfuse_attach(mount.path().c_str(), 0);
  ASSERT_NE(fs, nullptr) << pmfuse_last_error();
  const int file = pmfuse_open(fs, "f", O_RDWR, 0);
  std::string page(kPageBytes, '\0');
  EXPECT_EQ(error_of(pmfuse_pread(fs, file, page.data(), kPageBytes, kPageBytes)), EIO);
  EXPECT_THAT(mount.log(), HasSubstr("bytes 4096-8191 of \"/f\""));
  EXPECT_THAT(mount.shell("pmfusectl scrub ."), FailsWith(4, "/f: "));
  EXPECT_EQ(pmfuse_pread(fs, file, page.data(), kPageBytes, 0), kPageBytes);
  EXPECT_EQ(pmfuse_pwrite(fs, file, page.data(), kPageBytes, kPageBytes), kPageBytes);
  EXPECT_THAT(mount.shell("pmfusectl scrub ."), Succeeds());
  pmfuse_release(fs);
  expect_sound(mount);
}

TEST_F(Scrubs, ABadMapWordStopsItsCofferUntilARepair) {
  for (const bool is_zeroed : {true, false}) {
    MountedPool mount = small_mount();
    ASSERT_THAT(mount.shell("pmfusectl coffer create c"), Succeeds());
    write_file(mount / "c/f", data_);
    const Offset word = map_word_at(find_in_pool(mount, page_of(data_, 5)));
    mount.unmount();
    store_in_pool(mount, word, is_zeroed ? std::string(8, '\0') : "\x55");
    mount.mount();
    EXPECT_THAT(mount.shell("pmfusectl scrub ."),
                AllOf(FailsWith(4, "/c: bad checksum of an allocation map"), FailsWith(4, "/c/f: "),
                      FailsWith(4, "coffer check --repair")));
    EXPECT_THAT(mount.shell("touch other c/other"), FailsWith(1, "c/other': Read-only"));
    EXPECT_THAT(mount.shell("pmfusectl coffer check --repair c; pmfusectl scrub .; seq 99999 >c/g"),
                Succeeds());
    mount.remount();
    EXPECT_THAT(mount.shell("pmfusectl scrub ."), Succeeds());
    EXPECT_TRUE(read_file(mount / "c/f") == data_);
    expect_sound(mount);
  }
}

TEST_F(Scrubs, AReadOnlyMountIsScrubbedWithoutAStore) {
  MountedPool mount = small_mount();
  write_file(mount / "f", data_);
  flip(mount, page_of(data_, 0));
  mount.kill(SIGKILL);
  const std::string before = read_file(mount.pool().path());
  mount.mount("ro");
  EXPECT_THAT(mount.shell("pmfusectl scrub ."),
              AllOf(FailsWith(4, "/f: "), FailsWith(4, "1 damaged")));
  EXPECT_THAT(mount.shell("pmfusectl coffer set --checksums off ."), FailsWith(1, "read-only"));
  mount.unmount();
  EXPECT_TRUE(read_file(mount.pool().path()) == before);
}

TEST_F(Scrubs, CanRunInTheBackgroundAndBeCutShort) {
  MountedPool mount = small_mount();
  EXPECT_THAT(mount.shell("pmfusectl scrub --status .").output, HasSubstr("no scrub"));
  EXPECT_THAT(mount.shell("pmfusectl scrub --status --stop ."), FailsWith(2, "only one of"));
  EXPECT_THAT(mount.shell("seq 1000 | xargs touch; pmfusectl scrub --background ."), Succeeds());
  EXPECT_NE(json_from(mount, "pmfusectl scrub --stop --json .")["state"], "running");
  ask_daemon(mount.path(), {kStartScrubCommand}).value();
  expect_sound(mount);
}

// Only a slow scrub shows its progress, so the daemon is held up again and again.
TEST_F(Scrubs, ShowTheirProgressOnATerminal) {
  using namespace std::chrono_literals;
  const MountedPool mount;
  ASSERT_THAT(mount.shell("seq 3000 | xargs touch"), Succeeds());
  Child terminal([&] {
    return run_shell(
               "script -qfec 'while [ ! -e done ]; do pmfusectl scrub .; done' /dev/null "
               ">/proc/$PPID/fd/1",
               mount.path())
        .status;
  });
  EXPECT_TRUE(eventually([&] {
    must(::kill(mount.pid(), SIGSTOP));
    std::this_thread::sleep_for(300ms);
    must(::kill(mount.pid(), SIGCONT));
    std::this_thread::sleep_for(7ms);
    return testing::Value(terminal.output(), ContainsRegex("\rScrubbing: [0-9]+% of the files"));
  }));
  write_file(mount / "done", "");
  EXPECT_EQ(terminal.wait().status, 0);
}

TEST_F(Scrubs, TheTimersServiceFailsOnceSomethingIsDamaged) {
  const MountedPool mount = small_mount();
  const std::string service = "eval \"$(sed -n 's/%f/./; s/^ExecStart=//p' '" PMFUSE_SOURCE_DIR
                              "/packaging/pmfuse-scrub@.service')\"";
  write_file(mount / "file", data_);
  EXPECT_THAT(mount.shell(service), Succeeds());
  flip(mount, page_of(data_, 3));
  EXPECT_THAT(mount.shell(service), FailsWith(4, "/file"));
}

// Unless the scrub has ended first, which is unlikely, the command must be refused.
TEST_F(Scrubs, NoFileChangesCoffersUnderOne) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir d; pmfusectl coffer create c; cd c; seq 3000 | xargs touch"),
              Succeeds());
  for (const ControlWords& command : {ControlWords{kAdoptCofferCommand, "d", "", ""},
                                      ControlWords{kDissolveCofferCommand, "c"}}) {
    ask_daemon(mount.path(), {kStartScrubCommand}).value();
    const Outcome<std::string> done = ask_daemon(mount.path(), command);
    const auto scrub = json_from(mount, "pmfusectl scrub --stop --json .");
    if (done) {
      EXPECT_GT(scrub["inodes"], 3000);
    } else {
      EXPECT_THAT(done.error().message, HasSubstr("a scrub"));
    }
  }
  expect_sound(mount);
}

TEST_F(Scrubs, CoffersInheritOrChooseTheirChecksums) {
  MountedPool mount = small_mount("checksums=off");
  ASSERT_THAT(mount.shell("pmfusectl coffer create a; pmfusectl coffer create --mode sync "
                          "--checksums on b; pmfusectl coffer create b/c; pmfusectl coffer create "
                          "--checksums off b/d; pmfusectl coffer set --quota 8M b"),
              Succeeds());
  mount.remount("");
  for (const char* path : {"/", "/a", "/b/d"}) EXPECT_EQ(listed(mount, path, "checksums"), "false");
  for (const char* path : {"/b", "/b/c"}) EXPECT_EQ(listed(mount, path, "checksums"), "true");
  EXPECT_THAT(mount.shell("pmfusectl coffer set --checksums yes a"), FailsWith(2, "on or off"));
  expect_sound(mount);
}

TEST_F(Scrubs, ChecksumsComeAndGoUnderAWriter) {
  for (const char* way : {"", "pmfusectl run --eager --"}) {
    MountedPool mount = small_mount("checksums=off");
    write_file(mount / "old", data_);
    const Finished turned = mount.shell(fmt::format(
        R"(seq 200000 >busy; ln -s old-target link; stat -c %z old >times
        {} bash -ec 'until [[ -e done ]]; do
          dd if=/dev/urandom of=busy bs=8k count=60 oflag=seek_bytes seek=100 conv=notrunc status=none
          cat busy >/dev/null
        done' &
        for setting in on off on; do pmfusectl coffer set --checksums $setting .; pmfusectl scrub .; done
        touch done; wait $!; stat -c %z old | cmp - times)",
        way));
    EXPECT_THAT(turned, Succeeds());
    EXPECT_THAT(turned.output, Not(HasSubstr("Added")));
    flip(mount, page_of(data_, 7));
    flip(mount, "old-target");
    mount.remount("");
    EXPECT_THAT(mount.shell("cat old >/dev/null"), FailsWith(1, "Input/output error"));
    EXPECT_THAT(mount.shell("pmfusectl scrub ."), FailsWith(4, "2 damaged"));
    EXPECT_THAT(mount.shell("pmfusectl coffer set --checksums off .; cat old; readlink link"),
                Succeeds());
    expect_sound(mount);
  }
}

}  // namespace
}  // namespace pmfuse
