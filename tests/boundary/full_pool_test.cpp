// Mappings where there is no space: a store is kept or its writer is told, and reading still works.

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <list>
#include <thread>

#include "boundary/fixture.h"

namespace pmfuse {
namespace {

class FullPool : public MappingTest {
 protected:
  static MountedPool small_pool() { return MountedPool(cache(), 16 * kMiB, TestPool::kFile); }
};
PMFUSE_FOR_EACH_CACHE_MODE(FullPool);

void store_to_every_page(const FileMapping& file) {
  for (off_t at = 0; at < file.size(); at += kPage) file.store(at, "x");
}

TEST_P(FullPool, TheWriterGetsSigbusAndAllThatItStoredIsKept) {
  for (const std::string place : {"mkdir d", "pmfusectl coffer create --quota 4M d",
                                  "pmfusectl coffer create --quota 4M --direct d"}) {
    if (GetParam() == "writeback" && place.find("direct") != std::string::npos) continue;
    MountedPool mount = small_pool();
    ASSERT_THAT(mount.shell(place), Succeeds());
    const std::string path = make_sparse(mount / "d/file", 24 * kMiB);
    const off_t room = free_bytes(path);
    EXPECT_EQ(status_of([&] { store_to_every_page(FileMapping(path)); }), kDiedOfSigbus) << place;
    const std::string seen = read_file(path);
    EXPECT_GT(std::ssize(without_zeros(seen)) * kPage, room * 9 / 10) << "SIGBUS came too early";
    EXPECT_GT(statistic(mount.path(), "refused_faults"), 0);
    EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
    EXPECT_THAT(mount.log(), HasSubstr(fmt::format("mapping of inode {}", stat_of(path).st_ino)));
    mount.remount();
    EXPECT_TRUE(read_file(path) == seen) << place;
  }
}

TEST_P(FullPool, AHoleThatWasCachedEarlierIsNoWayRound) {
  const std::function<void(const std::string&)> stores[] = {
      [](const std::string& path) {
        read_file(path);
        fill_up(path + ".filler");
        store_to_every_page(FileMapping(path));
      },
      [](const std::string& path) {
        const FileMapping file(path);
        for (off_t at = 0; at < file.size(); at += kPage) require(file.data()[at] == 0, "load");
        fill_up(path + ".filler");
        store_to_every_page(file);
      },
      [](const std::string& path) {
        fill_up(path + ".filler");
        const FileMapping file(path);
        read_file(path);
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        store_to_every_page(file);
      }};
  for (const auto& store : stores) {
    const MountedPool mount = small_pool();
    const std::string path = make_sparse(mount / "file", kMiB);
    EXPECT_EQ(status_of([&] { store(path); }), kDiedOfSigbus) << &store - stores;
  }
}

// The first page is shared, and the second is a hole.
std::string make_file_with_no_space(const MountedPool& mount) {
  write_file(mount / "original", noise(1, kPage));
  require(mount.shell("pmfusectl clone original file").status == 0, "clone");
  make_sparse(mount / "file", 2 * kPage);
  fill_up(mount / "filler");
  return mount / "file";
}

bool is_in_page_cache(const FileMapping& file, off_t at) {
  unsigned char state = 0;
  return mincore(file.data() + at, kPage, &state) == 0 && (state & 1) != 0;
}

TEST_P(FullPool, AStoreStraightAfterAReadFaults) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to pause a program");
  const MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  for (int round = 0; round < 10; ++round) {
    EXPECT_EQ(status_of([&] {
                const Descriptor reader = open_file(path, O_RDWR);
                std::optional<FileMapping> file;
                if (round < 6) file.emplace(path);
                read_at(reader, round % 2 * kPage, 1);
                (file ? *file : file.emplace(path)).store(round % 2 * kPage, "lost");
              }),
              kDiedOfSigbus);
  }
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

// In memory that the test shares with its children.
struct StorerRace {
  std::atomic<int> ready;
  std::atomic<bool> is_over;
};
StorerRace* storer_race = nullptr;

// Each storer tries again after every SIGBUS, and ends with 1 if its store ever goes through.
TEST_P(FullPool, NoStoreSlipsInWhileOthersRead) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to pause a program");
  const MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  const std::string content = noise(1, kPage) + std::string(kPage, '\0');
  void* const page =
      mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(page != MAP_FAILED, "mmap");
  storer_race = static_cast<StorerRace*>(page);

  const auto store = [](const FileMapping& file, off_t at) {
    std::signal(SIGBUS, [](int) {
      if (storer_race->is_over) _exit(0);
    });
    file.store(at, "lost");
    return 1;
  };
  const auto store_at_once = [&](off_t at) {
    const FileMapping file(path);
    ++storer_race->ready;
    return store(file, at);
  };
  // These two send no READ until the page is there.
  const auto map_anew = [&](off_t at) {
    for (++storer_race->ready; !storer_race->is_over;) {
      const FileMapping file(path);
      if (is_in_page_cache(file, at)) return store(file, at);
    }
    return 0;
  };
  const auto store_in_a_child = [&](off_t at) {
    const FileMapping file(path);
    must(madvise(file.data(), file.size(), MADV_DOFORK));
    return status_of([&] {
      for (++storer_race->ready; !storer_race->is_over; std::this_thread::yield()) {
        if (is_in_page_cache(file, at)) _exit(store(file, at));
      }
    });
  };
  // The daemon has never heard of the grandchild, and its parent is gone.
  const auto store_in_an_orphan = [&](off_t at) {
    must(prctl(PR_SET_CHILD_SUBREAPER, 1));
    status_of([&] {
      const FileMapping file(path);
      must(madvise(file.data(), file.size(), MADV_DOFORK));
      const pid_t parent = getpid();
      if (fork() != 0) _exit(0);
      while (getppid() == parent) std::this_thread::yield();
      for (++storer_race->ready; !storer_race->is_over; std::this_thread::yield()) {
        if (is_in_page_cache(file, at)) _exit(store(file, at));
      }
      _exit(0);
    });
    int status = 0;
    return wait(&status) > 0 && status == 0 ? 0 : 1;
  };
  // /proc shows no files for a process whose first thread has ended.
  const auto store_in_a_second_thread = [&](off_t at) {
    const FileMapping file(path);
    must(madvise(file.data(), file.size(), MADV_DOFORK));
    return status_of([&] {
      std::thread([&] {
        for (++storer_race->ready; !storer_race->is_over; std::this_thread::yield()) {
          if (is_in_page_cache(file, at)) _exit(store(file, at));
        }
        _exit(0);
      }).detach();
      syscall(SYS_exit, 0);
    });
  };
  const std::function<int(off_t)> ways[] = {store_at_once, map_anew, store_in_a_child,
                                            store_in_an_orphan, store_in_a_second_thread};
  for (const auto& way : ways) {
    storer_race->ready = 0;
    storer_race->is_over = false;
    std::list<Child> storers;
    for (const off_t at : {off_t{0}, kPage}) storers.emplace_back([&] { return way(at); });
    ASSERT_TRUE(eventually([] { return storer_race->ready == 2; }));
    const Descriptor reader = open_file(path, O_RDONLY);
    for (int round = 0; round < 20; ++round) EXPECT_TRUE(read_at(reader, 0, 2 * kPage) == content);
    storer_race->is_over = true;
    for (Child& storer : storers) EXPECT_EQ(storer.wait().status, 0) << &way - ways;
  }
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
  munmap(page, kPage);
}

TEST_P(FullPool, AStoreStraightAfterALoadFaults) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to pause a program");
  const MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  const std::string content = noise(1, kPage) + std::string(kPage, '\0');
  for (int round = 0; round < 10; ++round) {
    const off_t at = round % 2 * kPage;
    const auto load_and_store = [&] {
      const FileMapping file(path, PROT_READ, O_RDWR);
      std::signal(SIGBUS, [](int) { _exit(1); });
      require(file.data()[at] == content[at], "load");
      must(mprotect(file.data(), file.size(), PROT_READ | PROT_WRITE));
      std::signal(SIGBUS, [](int) { _exit(0); });
      file.store(at, "lost");
      _exit(2);
    };
    EXPECT_EQ(status_of(load_and_store), 0);
    const auto load_beside_a_writable_mapping = [&] {
      const FileMapping writable(path);
      const FileMapping file(path, PROT_READ, O_RDONLY);
      if (file.data()[at] == content[at]) writable.store(at, "lost");
      _exit(2);
    };
    EXPECT_EQ(status_of(load_beside_a_writable_mapping), kDiedOfSigbus);
  }
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

// A load, since with cache=none only a mapping fills the page cache.
int status_of_a_load(const std::string& path, int flags = O_RDONLY) {
  return status_of([&] {
    const FileMapping file(path, PROT_READ, flags);
    require(file.data()[0] == noise(1, kPage)[0], "load");
  });
}

// The daemon cannot pause a program that has a tracer already.
TEST_P(FullPool, NothingIsCachedBesideAProgramThatCannotBePaused) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to trace a program");
  const MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  Child writer([&] {
    const auto say = [](const char* line) {
      std::puts(line);
      std::fflush(stdout);
    };
    {
      const FileMapping file(path);
      for (say("mapped"); access(path.c_str(), X_OK) != 0; std::this_thread::yield()) {
        if (is_in_page_cache(file, 0)) return 1;
      }
    }
    say("unmapped");
    return pause();
  });
  ASSERT_TRUE(eventually([&] { return writer.output() == "mapped\n"; }));
  Child tracer([&] {
    must(ptrace(PTRACE_SEIZE, writer.pid(), nullptr, nullptr));
    std::puts("tracing");
    std::fflush(stdout);
    return pause();
  });
  ASSERT_TRUE(eventually([&] { return !tracer.output().empty(); }));
  EXPECT_EQ(status_of_a_load(path), kDiedOfSigbus);
  EXPECT_EQ(status_of_a_load(path, O_RDWR), kDiedOfSigbus);
  EXPECT_THAT(mount.log(), HasSubstr(fmt::format("cannot pause process {} ", writer.pid())));

  // Another process keeps the file writable, and the traced one no longer stands in the way.
  const Descriptor other = open_file(path, O_RDWR);
  must(chmod(path.c_str(), 0700));
  ASSERT_TRUE(eventually([&] { return writer.output() == "mapped\nunmapped\n"; }));
  EXPECT_TRUE(eventually([&] { return status_of_a_load(path) == 0; }));
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

TEST_P(FullPool, NothingIsCachedBesideAProgramThatIsOutOfSight) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a pid namespace");
  MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  remount_blind(mount);
  EXPECT_EQ(status_of_a_load(path), 0);
  const Descriptor writer = open_file(path, O_RDWR);
  EXPECT_EQ(status_of_a_load(path), kDiedOfSigbus);
  EXPECT_THAT(mount.log(), HasSubstr("/proc does not show"));
  must(unlink((mount / "filler").c_str()));
  EXPECT_EQ(status_of_a_load(path), 0);
}

// Even under a writeback cache, which has to read such a page first.
TEST_P(FullPool, AWriteToPartOfAPageIsRefusedAtOnce) {
  const MountedPool mount = small_pool();
  const std::string path = make_file_with_no_space(mount);
  EXPECT_EQ(status_of([&] {
              const FileMapping mapped(path);
              for (const int flags : {O_WRONLY, O_RDWR}) {
                const Descriptor file = open_file(path, flags);
                for (const off_t at : {off_t{5}, kPage + 5})
                  require(pwrite(file.get(), "lost", 4, at) < 0 && errno == ENOSPC, "pwrite");
              }
            }),
            0);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

TEST_P(FullPool, HolesCanStillBeRead) {
  const MountedPool mount = small_pool();
  const std::string path = make_sparse(mount / "file", kMiB);
  const std::string zeros(kMiB, '\0');
  fill_up(mount / "filler");
  EXPECT_TRUE(read_file(path) == zeros);
  const FileMapping writable(path);
  EXPECT_TRUE(read_file(path) == zeros);
  EXPECT_TRUE(read_at(open_file(path, O_RDWR), 0, zeros.size()) == zeros);
  for (const int flags : {O_RDONLY, O_RDWR}) {
    EXPECT_EQ(status_of([&] {
                const FileMapping file(path, PROT_READ, flags);
                require(std::string_view(file.data(), file.size()) == zeros, "compare");
              }),
              0);
  }
  EXPECT_EQ(statistic(mount.path(), "refused_faults"), 0);
}

TEST_P(FullPool, ASystemCallThatStoresToAMappingGetsAnError) {
  const MountedPool mount = small_pool();
  const FileMapping file(make_sparse(mount / "file", kPage));
  fill_up(mount / "filler");
  EXPECT_EQ(read(open_file("/dev/urandom", O_RDONLY).get(), file.data(), 16), -1);
  EXPECT_EQ(errno, EFAULT);
}

TEST_P(FullPool, AStoreMadeBeforeThePoolFilledIsKept) {
  MountedPool mount = small_pool();
  write_file(mount / "small", "tiny");
  const off_t room = free_bytes(mount.path());
  {
    const FileMapping file(make_sparse(mount / "file", 8 * kMiB));
    for (off_t at = 0; at < file.size(); at += kMiB) file.store(at, "x");
    const FileMapping small(mount / "small");
    small.store(0, "TINY");
    fill_up(mount / "filler");
    EXPECT_GT(stat_of(mount / "filler").st_size, room - kMiB / 2) << "space was held back";
    std::ignore = truncate((mount / "small").c_str(), 2 * kPage);
  }
  mount.remount();
  EXPECT_EQ(without_zeros(read_file(mount / "file")), "xxxxxxxx");
  EXPECT_EQ(without_zeros(read_file(mount / "small")), "TINY");
}

TEST_P(FullPool, PunchingTheLastPageIsNoWayRound) {
  const MountedPool mount = small_pool();
  write_file(mount / "file", noise(1, kPage + 100));
  EXPECT_EQ(status_of([&] {
              const FileMapping file(mount / "file");
              file.store(kPage, "x");
              must(fallocate(open_file(mount / "file", O_WRONLY).get(),
                             FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kPage, 100));
              fill_up(mount / "filler");
              file.store(kPage, "y");
            }),
            kDiedOfSigbus);
}

}  // namespace
}  // namespace pmfuse
