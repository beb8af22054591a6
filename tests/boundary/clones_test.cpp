// Shared pages and damaged ones, as a program meets them through the kernel's page cache.

#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>

#include <absl/cleanup/cleanup.h>

#include "boundary/fixture.h"
#include "support/flip_byte.h"
#include "support/random_clones.h"

namespace pmfuse {
namespace {

class Clones : public MappingTest {
 protected:
  static MountedPool small_pool() { return MountedPool(cache(), 16 * kMiB, TestPool::kFile); }

  // Makes "a", and its clone "b", whose path it returns.
  std::string make_clone(const MountedPool& mount) const {
    write_file(mount / "a", content_);
    copy_all(mount / "a", mount / "b");
    return mount / "b";
  }
  static void copy_all(const std::string& from, const std::string& to) {
    const off_t bytes = stat_of(from).st_size;
    ASSERT_EQ(copy_file_range(open_file(from, O_RDONLY).get(), nullptr,
                              open_file(to, O_WRONLY | O_CREAT).get(), nullptr, bytes, 0),
              bytes);
  }
  // The errno of the write, or of the fsync that follows it.
  static int error_of_write(const std::string& path, off_t offset, const std::string& data) {
    const Descriptor file = open_file(path, O_RDWR);
    const bool is_done = pwrite(file.get(), data.data(), data.size(), offset) == std::ssize(data) &&
                         fsync(file.get()) == 0;
    return is_done ? 0 : errno;
  }

  const std::string content_ = noise(1, 2 * kMiB);
};
PMFUSE_FOR_EACH_CACHE_MODE(Clones);

TEST_P(Clones, AgreeWithAModelAndGiveAllSpaceBack) {
  MountedPool mount = small_pool();
  const off_t empty = free_bytes(mount.path());
  RandomClones(mount.path(), 1, /*has_ficlone=*/false).run(600);
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
  mount.mount();
  ASSERT_THAT(mount.shell("rm random*"), Succeeds());
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == empty; }));
}

TEST_P(Clones, OnlyWhatIsStoredToIsCopied) {
  const MountedPool mount = small_pool();
  write_file(mount / "a", content_);
  const off_t before = free_bytes(mount.path());
  ASSERT_THAT(mount.shell("cp a b"), Succeeds());
  {
    const FileMapping file(mount / "b");
    EXPECT_TRUE(std::string_view(file.data(), file.size()) == content_);
    file.store(kMiB, "new");
  }
  EXPECT_EQ(read_at(open_file(mount / "b", O_RDONLY | O_DIRECT), kMiB, 3), "new");
  EXPECT_LE(before - free_bytes(mount.path()), 8 * kPage);
  EXPECT_TRUE(read_file(mount / "a") == content_);
}

TEST_P(Clones, HaveWhatAMappingHasJustStoredToAHole) {
  const MountedPool mount = small_pool();
  must(mkdir((mount / "d").c_str(), 0755));
  const FileMapping file(make_sparse(mount / "d/a", kMiB));
  file.store(5 * kPage, "one");
  ASSERT_THAT(mount.shell("pmfusectl clone d clone"), Succeeds());
  file.store(99 * kPage, "two");
  ASSERT_THAT(mount.shell("pmfusectl snapshot d snapshot"), Succeeds());
  EXPECT_EQ(without_zeros(read_file(mount / "clone/a")), "one");
  EXPECT_EQ(without_zeros(read_file(mount / "snapshot/a")), "onetwo");
}

TEST_P(Clones, AnOverwriteOnAFullQuotaChangesNothing) {
  const MountedPool mount = small_pool();
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 4M d"), Succeeds());
  const std::string path = mount / "d/b";
  write_file(mount / "d/a", content_);
  copy_all(mount / "d/a", path);
  ASSERT_EQ(posix_fallocate(open_file(path, O_RDWR).get(), kMiB, kPage), 0);
  fill_up(mount / "d/filler");
  const Descriptor reader = open_file(path, O_RDWR);
  for (const auto& [offset, bytes] : {std::pair<off_t, off_t>(0, 2 * kPage), {3 * kPage + 5, 9}}) {
    EXPECT_EQ(error_of_write(path, offset, std::string(bytes, 'x')), EDQUOT);
    EXPECT_TRUE(
        eventually([&] { return read_at(reader, 0, 4 * kPage) == content_.substr(0, 4 * kPage); }));
  }
  EXPECT_EQ(error_of_write(path, kMiB, std::string(kPage, 'r')), 0);
  EXPECT_EQ(truncate(path.c_str(), 5000), 0);
  EXPECT_EQ(read_file(path), content_.substr(0, 5000));
  EXPECT_THAT(mount.shell("rm d/a d/b"), Succeeds());
}

// The writer just exits, so only a fault can tell it.
TEST_P(Clones, StoresPastTheFreeSpaceFaultAndNoneIsLost) {
  MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  write_file(mount / "room", std::string(kMiB / 2, 'r'));
  fill_up(mount / "filler");
  ASSERT_EQ(truncate((mount / "room").c_str(), 0), 0);
  EXPECT_TRUE(read_file(path) == content_);
  // Loads need no space, however many they are.
  EXPECT_EQ(status_of([&] {
              const FileMapping file(path);
              require(std::string_view(file.data(), file.size()) == content_, "load");
            }),
            0);
  EXPECT_EQ(status_of([&] {
              const FileMapping file(path);
              for (off_t at = 0; at < file.size(); at += kPage) file.store(at, "stored");
              _exit(0);
            }),
            kDiedOfSigbus);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
  EXPECT_EQ(read_file(path).substr(kMiB / 4, 6), "stored");
  EXPECT_TRUE(read_file(mount / "a") == content_);
}

TEST_P(Clones, AFileThatIsClonedWhileMappedIsNoWayRound) {
  const MountedPool mount = small_pool();
  write_file(mount / "a", content_);
  const int status = status_of([&] {
    const FileMapping file(mount / "a");
    file.store(0, "kept");
    copy_all(mount / "a", mount / "b");
    fill_up(mount / "filler");
    file.store(kPage, "lost");
  });
  EXPECT_EQ(status, kDiedOfSigbus);
  EXPECT_TRUE(read_file(mount / "b") == "kept" + content_.substr(4));
}

// Each filler takes what it can between a store and its writeback. The writer never asks.
TEST_P(Clones, NobodyCanTakeTheSpaceOfAStore) {
  for (const std::string filler : {"d/filler", "filler", "other/filler"}) {
    SCOPED_TRACE(filler);
    MountedPool mount = small_pool();
    ASSERT_THAT(
        mount.shell("pmfusectl coffer create --quota 6M d && pmfusectl coffer create other"),
        Succeeds());
    std::string stored = content_.substr(0, kMiB + 100);
    write_file(mount / "d/a", stored);
    copy_all(mount / "d/a", mount / "d/b");
    for (std::size_t at = 0; at < stored.size(); at += 3 * kPage + 1) stored[at] ^= 1;
    stored.back() ^= 1;
    const int status = status_of([&] {
      const FileMapping file(mount / "d/b");
      for (off_t at = 0; at < file.size(); ++at) {
        if (file.data()[at] != stored[at]) file.data()[at] = stored[at];
      }
      fill_up(mount / filler);
      if (filler != "d/filler") fill_up(mount / "d/filler");
      _exit(0);
    });
    EXPECT_EQ(status, 0);
    EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
    mount.unmount();
    EXPECT_THAT(mount.fsck(), Succeeds());
    mount.mount();
    EXPECT_TRUE(read_file(mount / "d/b") == stored);
    EXPECT_TRUE(read_file(mount / "d/a") == content_.substr(0, kMiB + 100));
  }
}

// The daemon hears nothing of what such a client takes.
using ClonesInADirectCoffer = MountTest;
TEST_F(ClonesInADirectCoffer, AClientCannotTakeTheSpaceOfAStore) {
  const MountedPool mount("", 16 * kMiB, TestPool::kFile);
  ASSERT_THAT(mount.shell("pmfusectl coffer create --direct d"), Succeeds());
  write_file(mount / "d/a", noise(1, 2 * kMiB));
  ASSERT_THAT(mount.shell("pmfusectl clone d/a d/b"), Succeeds());
  const std::string stored = noise(2, 2 * kMiB);
  {
    const FileMapping file(mount / "d/b");
    file.store(0, stored);
    EXPECT_THAT(mount.shell("pmfusectl run --eager -- fallocate -l 16M d/filler"),
                FailsWith(1, "No space left"));
  }
  EXPECT_TRUE(read_file(mount / "d/b") == stored);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

TEST_F(ClonesInADirectCoffer, AClientGetsTheSpaceThatLoadsHaveSetAside) {
  const MountedPool mount("", 16 * kMiB, TestPool::kFile);
  ASSERT_THAT(mount.shell("pmfusectl coffer create --direct d"), Succeeds());
  const std::string content = noise(1, 2 * kMiB);
  write_file(mount / "d/a", content);
  ASSERT_THAT(mount.shell("pmfusectl clone d/a d/b"), Succeeds());
  const FileMapping clone(mount / "d/b");
  const FileMapping sparse(make_sparse(mount / "d/sparse", kMiB));
  const off_t room = free_bytes(mount / "d");
  ASSERT_TRUE(std::string_view(clone.data(), clone.size()) == content);
  ASSERT_EQ(std::count(sparse.data(), sparse.data() + kMiB, 0), kMiB);
  EXPECT_THAT(mount.shell(fmt::format("pmfusectl run --eager -- fallocate -l {} d/filler",
                                      room - 64 * kPage)),
              Succeeds());
}

// The daemon has seen the file share nothing, and is not told of the client's clone.
TEST_F(ClonesInADirectCoffer, AClientsCloneOfACachedFileIsNoWayRound) {
  for (const bool is_mapped_first : {false, true}) {
    const MountedPool mount("", 16 * kMiB, TestPool::kFile);
    ASSERT_THAT(mount.shell("pmfusectl coffer create --direct d; head -c 8k /dev/urandom >d/first;"
                            "pmfusectl clone d/first d/second; head -c 64k /dev/urandom >d/a"),
                Succeeds());
    const std::string content = read_at(open_file(mount / "d/a", O_RDWR), 0, 16 * kPage);
    const int status = status_of([&] {
      std::optional<FileMapping> file;
      if (is_mapped_first) require(file.emplace(mount / "d/a").data()[0] == content[0], "load");
      require(mount.shell("pmfusectl run --eager -- cp --reflink=always d/a d/b").status == 0,
              "cp");
      fill_up(mount / "d/filler");
      (is_mapped_first ? *file : file.emplace(mount / "d/a")).store(0, "lost");
      _exit(0);
    });
    EXPECT_EQ(status, kDiedOfSigbus);
    EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
  }
}

TEST_P(Clones, PagesThatWereCachedBeforeTheyWereSharedHaveTheirSpaceToo) {
  for (const std::string command : {"cp d/a d/b", "pmfusectl snapshot d snapshot"}) {
    SCOPED_TRACE(command);
    const MountedPool mount = small_pool();
    must(mkdir((mount / "d").c_str(), 0755));
    write_file(mount / "d/a", content_);
    const std::string stored = noise(2, content_.size());
    {
      const FileMapping file(mount / "d/a");
      ASSERT_TRUE(std::string_view(file.data(), file.size()) == content_);
      const off_t before = free_bytes(mount.path());
      ASSERT_THAT(mount.shell(command), Succeeds());
      EXPECT_LE(before - free_bytes(mount.path()), 16 * kPage);
      file.store(0, stored);
      fill_up(mount / "filler");
    }
    EXPECT_TRUE(read_file(mount / "d/a") == stored);
    EXPECT_TRUE(read_file(mount / (command[0] == 'c' ? "d/b" : "snapshot/a")) == content_);
    EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
  }
}

// O_DIRECT may be reading into the mapping, so its pages cannot be dropped.
TEST_P(Clones, PagesThatMustStayCachedAreCopied) {
  for (const std::string command : {"cp d/a d/b", "pmfusectl snapshot d snapshot"}) {
    SCOPED_TRACE(command);
    const MountedPool mount = small_pool();
    must(mkdir((mount / "d").c_str(), 0755));
    write_file(mount / "d/a", content_);
    write_file(mount / "source", "");
    const Descriptor direct = open_file(mount / "source", O_RDONLY | O_DIRECT);
    const std::string stored = noise(2, content_.size());
    {
      const FileMapping file(mount / "d/a");
      ASSERT_TRUE(std::string_view(file.data(), file.size()) == content_);
      ASSERT_THAT(mount.shell(command), Succeeds());
      fill_up(mount / "filler");
      file.store(0, stored);
    }
    EXPECT_TRUE(read_file(mount / "d/a") == stored);
    EXPECT_TRUE(read_file(mount / (command[0] == 'c' ? "d/b" : "snapshot/a")) == content_);
  }
}

TEST_P(Clones, PagesThatWereCachedBeforeTheFileWasWritableHaveTheirSpaceToo) {
  const MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  ASSERT_TRUE(read_file(path) == content_);
  fill_up(mount / "filler");
  EXPECT_EQ(status_of([&] { FileMapping(path).store(kMiB, "lost"); }), kDiedOfSigbus);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

TEST_P(Clones, SpaceThatLoadsHaveSetAsideComesBack) {
  MountedPool mount = small_pool();
  const off_t empty = free_bytes(mount.path());
  const std::string path = make_clone(mount);
  const off_t cloned = free_bytes(mount.path());
  {
    const FileMapping file(path);
    ASSERT_TRUE(std::string_view(file.data(), file.size()) == content_);
    EXPECT_LE(cloned - free_bytes(mount.path()), 8 * kPage);
    fill_up(mount / "filler");
    EXPECT_GE(stat_of(mount / "filler").st_size, cloned - 32 * kPage);
    must(unlink((mount / "filler").c_str()));

    ASSERT_TRUE(std::string_view(file.data(), file.size()) == content_);
    ASSERT_THAT(mount.shell("sync ."), Succeeds());
    mount.kill(SIGKILL);
  }
  mount.mount();
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == cloned; }));
  ASSERT_THAT(mount.shell("cmp a b && rm a b"), Succeeds());
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == empty; }));
}

// The fault's READ may overtake the FORGET that frees the space.
TEST_P(Clones, AStoreGetsTheSpaceOfAFileThatHasJustBeenRemoved) {
  const MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  std::filesystem::resize_file(path, 4 * kMiB);
  for (const off_t at : {off_t{0}, off_t{3 * kMiB}}) {  // A shared page, and a hole.
    const FileMapping file(path);
    fill_up(mount / "filler");
    must(unlink((mount / "filler").c_str()));
    file.store(at, "new");
    EXPECT_EQ(read_at(open_file(path, O_RDONLY | O_DIRECT), at, 3), "new");
  }
}

TEST_P(Clones, TheRestOfAPartlyWrittenPageStaysReserved) {
  struct Case {
    const char* setup;
    off_t unwritten;  // 100 reserved bytes, in a page that is written otherwise.
    bool needs_exact_writes = false;
  };
  // `w AT BYTES` writes.
  const Case cases[] = {{"fallocate -l 64k f; w 0 9000", 9000},
                        {"fallocate -n -l 64k f; w 0 9000", 9000},
                        {"fallocate -l 10000 f; w 0 9000", 9000},
                        {"fallocate -n -l 10000 f; w 0 9000", 9000},
                        {"fallocate -l 12k f; w 0 9000", 9000},
                        {"fallocate -n -l 12k f; w 0 9000", 9000},
                        {"fallocate -l 10000 f; truncate -s 1M f; w 0 9000", 9000},
                        {"fallocate -l 64k f; w 0 8192; w 13000 52536", 12500},
                        {"w 0 9000; cp f h; fallocate -n -o 9000 -l 100 f", 9000},
                        {"w 0 9000; cp f h; fallocate -l 9100 f", 9000},
                        {"w 0 20000; fallocate -z -o 9000 -l 3288 f", 9000},
                        {"fallocate -l 64k f; w 0 9000; w 12288 53248", 9000, true},
                        {"fallocate -n -l 64k f; w 0 9000; w 12288 53248", 9000, true}};
  MountedPool mount = small_pool();
  write_file(mount / "data", std::string(16 * kPage, 'd'));
  std::vector<std::pair<std::string, off_t>> files;
  for (const char* const command :
       {"cp -r {0} {0}-copy", "pmfusectl clone {0} {0}-copy", "pmfusectl snapshot {0} {0}-copy"}) {
    const std::string top = std::to_string(files.size());
    std::string script =
        "w() { dd if=../../data of=f bs=$2 count=1 seek=$1 oflag=seek_bytes conv=notrunc,fsync; }";
    for (const Case& one : cases) {
      if (one.needs_exact_writes && GetParam() == "writeback") continue;
      const std::string directory = fmt::format("{}/{}", top, files.size());
      script += fmt::format("; mkdir -p {0}; (cd {0}; : >f; {1})", directory, one.setup);
      files.emplace_back(mount / (directory + "/f"), one.unwritten);
    }
    ASSERT_THAT(mount.shell(script), Succeeds());
    mount.remount();
    ASSERT_THAT(mount.shell(fmt::format(fmt::runtime(command), top)), Succeeds());
  }
  fill_up(mount / "filler");
  for (const auto& [path, unwritten] : files) {
    EXPECT_EQ(stat_of(path).st_rdev, 0);
    EXPECT_EQ(error_of_write(path, unwritten, content_.substr(0, 100)), 0) << path;
  }
  // What has been written is shared all the same.
  for (const std::size_t one : {std::size_t{0}, files.size() - 1})
    EXPECT_EQ(error_of_write(files[one].first, 5, "shared"), ENOSPC) << files[one].first;
}

using SnapshotPause = MountTest;

// The stranger only spins, so it gives up its CPU of its own accord only if it is stopped.
TEST_F(SnapshotPause, SparesAStrangerThatHasTheNumberOfAnOldWriter) {
  const MountedPool mount("", 16 * kMiB, TestPool::kFile);
  const Descriptor file = open_file(mount / "file", O_WRONLY | O_CREAT);
  // A write that ends with a page may be only the first part of its call.
  Child writer([&] { return pwrite(file.get(), "x", 1, kPage - 1) == 1 ? 0 : 1; });
  pid_t number = writer.pid();
  ASSERT_EQ(writer.wait().status, 0);
  usleep(2'000'000 / sysconf(_SC_CLK_TCK));  // A process's start is known only to a clock tick.

  void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(page != MAP_FAILED, "mmap");
  const absl::Cleanup unmap = [&] { munmap(page, 1); };
  volatile char* const has_started = static_cast<char*>(page);
  clone_args wish{.exit_signal = SIGCHLD,
                  .set_tid = reinterpret_cast<std::uintptr_t>(&number),
                  .set_tid_size = 1};
  const long stranger = syscall(SYS_clone3, &wish, sizeof wish);
  if (stranger == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (*has_started = 1; *has_started != 0;) {
    }
    _exit(0);
  }
  if (stranger < 0) GTEST_SKIP() << "choosing a process's number needs clone3 and CAP_SYS_ADMIN";
  const absl::Cleanup end = [&] {
    kill(number, SIGKILL);
    waitpid(number, nullptr, 0);
  };
  const auto stops = [&] {
    return run_shell(fmt::format("grep ^voluntary_ctxt_switches /proc/{}/status", number)).output;
  };
  ASSERT_TRUE(eventually([&] { return *has_started != 0; }));
  const std::string before = stops();
  ASSERT_THAT(before, HasSubstr("switches:"));
  ASSERT_THAT(mount.shell("pmfusectl snapshot . snapshot"), Succeeds());
  EXPECT_EQ(stops(), before);
}

// Half of the writer's buffer comes from a daemon that is stopped, so the call sleeps half-way.
TEST_F(SnapshotPause, WaitsForAWriteThatSleepsInAWritebackCache) {
  constexpr off_t kHalf = 16 * kPage;
  const MountedPool mount("cache=writeback", 16 * kMiB, TestPool::kFile);
  const MountedPool slow("", 16 * kMiB, TestPool::kFile);
  write_file(mount / "file", "");
  make_sparse(slow / "buffer", 2 * kHalf);
  Child writer([&] {
    char* const buffer = static_cast<char*>(mmap(nullptr, 2 * kHalf, PROT_READ, MAP_PRIVATE,
                                                 open_file(slow / "buffer", O_RDONLY).get(), 0));
    require(
        mmap(buffer, kHalf, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffer,
        "mmap");
    const Descriptor file = open_file(mount / "file", O_WRONLY);
    must(kill(slow.pid(), SIGSTOP));
    while (
        run_shell(fmt::format("grep -L '^State:.T' /proc/{}/task/*/status", slow.pid())).output !=
        "") {
    }
    return write(file.get(), buffer, 2 * kHalf) == 2 * kHalf ? 0 : 1;
  });
  const absl::Cleanup go_on = [&] { kill(slow.pid(), SIGCONT); };
  ASSERT_TRUE(eventually([&] { return stat_of(mount / "file").st_size == kHalf; }));
  Child snapshot([&] { return mount.shell("pmfusectl snapshot . snapshot").status; });
  // Until the writer has been told to pause, and the attempt has had time to end.
  const std::string is_traced =
      fmt::format("grep -q '^TracerPid:.[1-9]' /proc/{}/status", writer.pid());
  EXPECT_TRUE(eventually([&] {
    return run_shell(is_traced).status == 0 || access((mount / "snapshot").c_str(), F_OK) == 0;
  }));
  usleep(100'000);
  must(kill(slow.pid(), SIGCONT));
  EXPECT_EQ(snapshot.wait().status, 0);
  EXPECT_EQ(writer.wait().status, 0);
  EXPECT_EQ(stat_of(mount / "snapshot/file").st_size, 2 * kHalf);
}

class BadChecksum : public Clones {};
PMFUSE_FOR_EACH_CACHE_MODE(BadChecksum);

TEST_P(BadChecksum, FailsOnePageUntilItIsOverwritten) {
  constexpr off_t kBad = 21 * kPage;
  MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  mount.unmount();
  flip_first_byte(mount.pool().path(), content_.substr(kBad + 100, 32));
  mount.mount();
  {
    const Descriptor file = open_file(path, O_RDONLY);
    std::string page(kPage, '?');
    for (off_t at = 0; at < 2 * kBad; at += kPage) {
      const ssize_t bytes = pread(file.get(), page.data(), kPage, at);
      ASSERT_EQ(bytes < 0 ? -errno : bytes, at == kBad ? -EIO : kPage) << at;
      ASSERT_TRUE(at == kBad || page == content_.substr(at, kPage)) << at;
    }
  }
  const auto load = [&](off_t at) {
    return status_of([&] { require(FileMapping(path).data()[at] == content_[at], "load"); });
  };
  EXPECT_EQ(load(kBad), kDiedOfSigbus);
  EXPECT_EQ(load(kBad - 1) + load(kBad + kPage), 0);
  EXPECT_THAT(mount.shell("cat b >/dev/null"), FailsWith(1, "Input/output error"));
  EXPECT_EQ(stat_of(path).st_size, std::ssize(content_));
  EXPECT_THAT(mount.log(), HasSubstr(fmt::format("bytes {}-{} of \"/b\"", kBad, kBad + kPage - 1)));

  EXPECT_EQ(error_of_write(path, kBad + 1, "part"), EIO);
  EXPECT_EQ(error_of_write(path, kBad, content_.substr(kBad, kPage)), 0);
  EXPECT_TRUE(read_file(path) == content_);
  EXPECT_THAT(mount.shell("cat a >/dev/null"), FailsWith(1, "Input/output error"));
}

}  // namespace
}  // namespace pmfuse
