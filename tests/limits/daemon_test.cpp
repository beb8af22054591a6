// The real daemon, short of memory, threads or descriptors.
#include <sys/mman.h>
#include <sys/resource.h>

#include "coffers/fixture.h"
#include "limits/faulty_libc.h"

namespace pmfuse {
namespace {

using Resource = decltype(RLIMIT_AS);

// Lowers a soft limit of a running process, for as long as this lives.
class Limit {
 public:
  Limit(pid_t process, Resource resource, rlim_t value) : process_(process), resource_(resource) {
    must(prlimit(process, resource, nullptr, &before_));
    const rlimit lowered{value, before_.rlim_max};
    must(prlimit(process, resource, &lowered, nullptr));
  }
  ~Limit() { prlimit(process_, resource_, &before_, nullptr); }

 private:
  const pid_t process_;
  const Resource resource_;
  rlimit before_{};
};

// The allowances of the processes that call adopt() before they execute a program.
class SharedAllowances {
 public:
  SharedAllowances() {
    write_file(path_, std::string(sizeof(Allowances), '\0'));
    allowances_ = new (mmap(nullptr, sizeof(Allowances), PROT_READ | PROT_WRITE, MAP_SHARED,
                            open_file(path_, O_RDWR).get(), 0)) Allowances;
  }
  ~SharedAllowances() { munmap(allowances_, sizeof(Allowances)); }

  Allowances* operator->() const { return allowances_; }
  void adopt() const {
    setenv("LD_PRELOAD", FAULTY_LIBC, 1);
    setenv(kAllowancesVariable, path_.c_str(), 1);
  }
  void remount(MountedPool& mount) const {
    mount.unmount();
    adopt();
    mount.mount();
    unsetenv("LD_PRELOAD");
    unsetenv(kAllowancesVariable);
  }

 private:
  const TestDirectory directory_;
  const std::string path_ = directory_ / "allowances";
  Allowances* allowances_;
};

// A file whose first bytes have been stored through a mapping that is still there.
class DirtyMapping {
 public:
  static constexpr std::size_t kBytes = 40'000;

  explicit DirtyMapping(const std::string& path) {
    write_file(path, std::string(kBytes, '-'));
    pages_ = mmap(nullptr, kBytes, PROT_WRITE, MAP_SHARED, open_file(path, O_RDWR).get(), 0);
    std::memcpy(pages_, content().data(), kBytes);
  }
  ~DirtyMapping() { munmap(pages_, kBytes); }

  static std::string content() { return noise(1, kBytes); }
  int sync() const { return error_of(msync(pages_, kBytes, MS_SYNC)); }

 private:
  void* pages_;
};

class Shortage : public MountTest {
 protected:
  // Less than the daemon has already, so that it gets no more at all.
  static constexpr rlim_t kNoMore = 4096;

  // Makes empty files until that fails, which must be for want of memory. Returns how many.
  static int create_until_refused(const MountedPool& mount) {
    int count = 0;
    while (mknod((mount / fmt::format("many/{}", count)).c_str(), S_IFREG | 0644, 0) == 0) ++count;
    EXPECT_EQ(errno, ENOMEM);
    return count;
  }

  // Mounts under `restrict(0)`, `restrict(1)` and so on until that works, and returns the errors.
  static std::string errors_until_mounted(const std::function<void(int)>& restrict) {
    const TestPool pool(16 << 20, TestPool::kFile);
    const TestDirectory directory;
    std::string errors;
    for (int step = 0; step < 200; ++step) {
      Child daemon(
          {built_program("pmfuse"), pool.path(), directory.path(), "-f", "-o", "threads=2"},
          [&] { restrict(step); });
      const auto is_mounted = [&] { return daemon.output().find("mounted ") != std::string::npos; };
      EXPECT_TRUE(eventually([&] { return daemon.has_exited() || is_mounted(); }));
      const bool has_mounted = is_mounted();
      if (has_mounted) {
        EXPECT_THAT(run_shell("echo a > a; cat a", directory.path()), Prints("a\n"));
        directory.unmount();
      }
      const Finished finished = daemon.wait();
      EXPECT_EQ(finished.status, has_mounted ? 0 : 1) << step << ": " << finished.output;
      EXPECT_FALSE(directory.is_mount_point()) << step;
      if (has_mounted || HasFailure()) break;
      errors += finished.output;
    }
    EXPECT_THAT(run({built_program("fsck.pmfuse"), "-n", pool.path()}), Succeeds());
    return errors;
  }

  static void set_limit(Resource resource, rlim_t value) {
    const rlimit limit{value, value};
    must(setrlimit(resource, &limit));
  }
};

TEST_F(Shortage, ACofferThatGetsNoMemoryIsRefusedAndTakesNoSpace) {
  MountedPool mount;
  const std::uint64_t free_before = free_bytes_at(mount.path());
  {
    const Limit limit(mount.pid(), RLIMIT_AS, kNoMore);
    EXPECT_THAT(mount.shell("for c in a b c d; do pmfusectl coffer create $c; done"),
                FailsWith(1, "out of memory"));
    EXPECT_THAT(mount.shell("for c in $(ls); do pmfusectl coffer delete $c; done"), Succeeds());
    EXPECT_EQ(free_bytes_at(mount.path()), free_before);
  }
  EXPECT_THAT(mount.shell("for c in a b c d; do pmfusectl coffer create $c; done"), Succeeds());
  expect_sound(mount);
}

TEST_F(Shortage, WhoeverWritesToACofferThatGetsNoThreadPersistsIt) {
  const SharedAllowances allowances;
  MountedPool mount("persist_interval=3600s");
  ASSERT_THAT(mount.shell("pmfusectl coffer create c"), Succeeds());
  allowances.remount(mount);
  allowances->threads.limit_to(0);
  ASSERT_THAT(mount.shell("echo kept >c/file"), Succeeds());
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_EQ(read_file(mount / "c/file"), "kept\n");
}

TEST_F(Shortage, OutOfMemoryRefusesNewFilesAndGoesOnOnceThereIsSome) {
  MountedPool mount("threads=2");
  ASSERT_THAT(mount.shell("mkdir many; echo kept > kept; echo gone > gone"), Succeeds());
  {
    const DirtyMapping mapping(mount / "mapped");
    const Limit limit(mount.pid(), RLIMIT_DATA, kNoMore);
    const int count = create_until_refused(mount);
    EXPECT_THAT(mount.log(), HasSubstr("the daemon is out of memory"));
    EXPECT_EQ(mapping.sync(), 0);
    EXPECT_THAT(mount.shell("cat kept; rm gone; df . > /dev/null; pmfusectl stats . > /dev/null"),
                Prints("kept\n"));
    EXPECT_EQ(statistic(mount.path(), "space.used_inodes"), count + 4);
  }
  EXPECT_THAT(mount.shell("echo new > new; pmfusectl coffer create box; pmfusectl coffer check ."),
              Succeeds());
  mount.remount();
  EXPECT_EQ(read_file(mount / "mapped"), DirtyMapping::content());
  expect_sound(mount);
}

TEST_F(Shortage, AnUnmountOutOfMemoryMakesEverythingDurable) {
  MountedPool mount(kLazy + ",threads=2");
  must(mkdir((mount / "many").c_str(), 0755));
  const Limit limit(mount.pid(), RLIMIT_DATA, kNoMore);
  const int count = create_until_refused(mount);
  expect_sound(mount);
  EXPECT_THAT(mount.log(), HasSubstr("everything is durable"));
  mount.mount();
  EXPECT_EQ(listing_of(mount / "many").size(), count + 2);
}

TEST_F(Shortage, ASignalMakesEverythingDurableWhateverIsShort) {
  for (const auto& [resource, value] : {std::pair<Resource, rlim_t>{RLIMIT_AS, kNoMore},
                                        {RLIMIT_DATA, kNoMore},
                                        {RLIMIT_NOFILE, 3}}) {
    SCOPED_TRACE(resource);
    MountedPool mount(kLazy);
    const Limit limit(mount.pid(), resource, value);
    EXPECT_THAT(mount.shell("mkdir d; seq 9999 > d/f; ls -lR > /dev/null; pmfusectl stats ."),
                Succeeds());
    {
      const DirtyMapping mapping(mount / "mapped");
      EXPECT_EQ(mount.kill(SIGTERM), 0);
    }
    mount.mount();
    EXPECT_THAT(mount.shell("seq 9999 | cmp - d/f"), Succeeds());
    EXPECT_TRUE(read_file(mount / "mapped") == DirtyMapping::content());
  }
}

// The first use of each request, of libfuse's buffers and of each thread's own variables.
TEST_F(Shortage, ADaemonThatGetsNoMemoryAndNoThreadServesFromItsReserve) {
  const SharedAllowances allowances;
  MountedPool mount(kLazy);
  ASSERT_THAT(mount.shell("pmfusectl coffer create box; pmfusectl coffer create --direct direct"),
              Succeeds());
  allowances.remount(mount);
  allowances->allocations.limit_to(0);
  allowances->threads.limit_to(0);
  EXPECT_THAT(mount.shell(R"(
      for d in . box direct; do
        mkdir $d/d; seq 99999 > $d/d/a; ln $d/d/a $d/d/b; ln -s a $d/d/s; cp $d/d/a $d/d/c
        mv $d/d/c $d/d/b; truncate -s 5000 $d/d/b; sync $d/d/b; rm $d/d/s; ls -l $d/d; df $d
        pmfusectl coffer check $d
      done
      pmfusectl coffer list .; pmfusectl compact .; pmfusectl stats .)"),
              Succeeds());
  { const DirtyMapping mapping(mount / "mapped"); }
  EXPECT_EQ(mount.kill(SIGTERM), 0);
  EXPECT_GT(allowances->allocations.lift(), 100);
  EXPECT_THAT(mount.fsck(), Succeeds());
  mount.mount();
  EXPECT_THAT(mount.shell("for d in . box direct; do seq 99999 | cmp - $d/d/a; done"), Succeeds());
  EXPECT_TRUE(read_file(mount / "mapped") == DirtyMapping::content());
}

TEST_F(Shortage, ACheckThatRunsOutOfMemorySaysSoAndThawsTheCoffer) {
  const SharedAllowances allowances;
  MountedPool mount;
  allowances.remount(mount);
  ASSERT_THAT(mount.shell("mkdir many"), Succeeds());
  allowances->allocations.limit_to(0);
  create_until_refused(mount);
  EXPECT_THAT(mount.shell("pmfusectl coffer check ."), FailsWith(1, "out of memory"));
  allowances->allocations.lift();
  EXPECT_THAT(mount.shell("touch new; pmfusectl coffer check ."), Succeeds());
}

TEST_F(Shortage, WithNoDescriptorToFindItsUsersACofferInUseIsLeftAlone) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create box; mkdir box/d"), Succeeds());
  const Limit limit(mount.pid(), RLIMIT_NOFILE, 3);
  EXPECT_THAT(run_shell("pmfusectl coffer delete --force " + mount / "box", mount / "box/d"),
              FailsWith(1, "no descriptor left"));
}

TEST_F(Shortage, AMountThatLacksAThreadSaysSo) {
  const SharedAllowances allowances;
  const std::string errors = errors_until_mounted([&](int step) {
    allowances->threads.limit_to(step);
    allowances.adopt();
  });
  EXPECT_THAT(errors, HasSubstr("cannot start a thread"));
}

TEST_F(Shortage, AMountThatLacksMemorySaysSo) {
  const std::string errors =
      errors_until_mounted([](int step) { set_limit(RLIMIT_DATA, (16 + 3 * step) * kMebi); });
  EXPECT_THAT(errors, HasSubstr("out of memory"));
}

TEST_F(Shortage, AMountThatLacksADescriptorSaysSo) {
  const std::string errors = errors_until_mounted([](int step) {
    must(close_range(3, ~0U, CLOSE_RANGE_CLOEXEC));
    set_limit(RLIMIT_NOFILE, 4 + step);
  });
  EXPECT_THAT(errors, HasSubstr("Too many open files"));
}

TEST_F(Shortage, TheDaemonIsExemptFromTheOomKillerUnlessItsScoreWasSet) {
  const auto score_of = [](const MountedPool& mount) {
    return read_file(fmt::format("/proc/{}/oom_score_adj", mount.pid()));
  };
  const std::string own = read_file("/proc/self/oom_score_adj");
  const bool may_lower = run_shell("echo -1000 > /proc/self/oom_score_adj").status == 0;
  EXPECT_EQ(score_of(MountedPool()), own == "0\n" && may_lower ? "-1000\n" : own);
  EXPECT_THAT(Child([&] {
                write_file("/proc/self/oom_score_adj", "1000");
                return score_of(MountedPool()) == "1000\n" ? 0 : 1;
              }).wait(),
              Succeeds());
}

}  // namespace
}  // namespace pmfuse
