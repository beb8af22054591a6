// pmfusectl grow, as a user meets it. tests/mmap/grow_test.cpp has programs run meanwhile.

#include <sys/statvfs.h>

#include <csignal>
#include <filesystem>

#include "mount/helpers.h"

namespace pmfuse {
namespace {

class Grow : public MountTest {
 protected:
  static Finished grow(std::vector<std::string> words) {
    words.insert(words.begin(), {built_program("pmfusectl"), "grow"});
    return run(words);
  }
  // With the extent that holds the superblock.
  static std::uint64_t mebibytes_of(const MountedPool& mount) {
    return (statistic(mount.path(), "pool_space.total_bytes") >> 20) + 2;
  }
};

TEST_F(Grow, AFullPoolTakesMoreAtOnce) {
  for (const char* options : {"", "flush=msync,nodirect"}) {
    MountedPool mount(options, 16 << 20, TestPool::kFile);
    EXPECT_THAT(mount.shell("head -c 20M /dev/zero >a"), FailsWith(1, "No space"));
    EXPECT_THAT(grow({"--size", "48M", mount.path()}),
                Prints("Grew the pool from 16 MiB to 48 MiB\n"));
    EXPECT_EQ(stat_of(mount.pool().path()).st_blocks * 512, 48 << 20);
    const std::string data = noise(1, 24 << 20);
    write_file(mount / "b", data);
    EXPECT_THAT(
        mount.shell("pmfusectl coffer create c; pmfusectl scrub .; pmfusectl coffer check ."),
        Succeeds());
    struct statvfs space {};
    must(statvfs(mount.path().c_str(), &space));
    EXPECT_GT(space.f_blocks * space.f_frsize, 45U << 20);
    mount.remount();
    EXPECT_TRUE(read_file(mount / "b") == data);
    mount.unmount();
    EXPECT_THAT(mount.fsck(), Succeeds());
  }
}

TEST_F(Grow, SpaceToTakeIsReportedUntilItIsTaken) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  const std::string& pool = mount.pool().path();
  const auto doctor = [&] { return run({built_program("pmfusectl"), "doctor", pool}).output; };
  mount.unmount();
  std::filesystem::resize_file(pool, 25 << 20);
  EXPECT_THAT(doctor(), HasSubstr("pmfusectl grow " + pool));
  mount.mount();
  EXPECT_THAT(doctor(), HasSubstr("pmfusectl grow " + mount.path()));
  EXPECT_THAT(mount.log(), HasSubstr("uses only 16 MiB"));
  EXPECT_EQ(statistic(mount.path(), "pool_space.growable_bytes"), 8U << 20);

  std::filesystem::resize_file(pool, 40 << 20);
  EXPECT_EQ(statistic(mount.path(), "pool_space.growable_bytes"), 24U << 20);
  EXPECT_THAT(grow({"--size", "20M", mount.path()}), Succeeds());
  EXPECT_EQ(stat_of(pool).st_size, 40 << 20);
  EXPECT_THAT(grow({"--json", pool}),
              Prints("{\n  \"old_bytes\": 20971520,\n  \"new_bytes\": 41943040\n}\n"));
  EXPECT_EQ(statistic(mount.path(), "pool_space.growable_bytes"), 0U);
  EXPECT_THAT(doctor(), Not(HasSubstr("pmfusectl grow " + mount.path())));
  EXPECT_THAT(grow({mount.path()}), FailsWith(0, "stays at 40 MiB"));
}

TEST_F(Grow, ARefusalChangesNothing) {
  MountedPool mount("grow_limit=32M", 16 << 20, TestPool::kFile);
  const std::string& pool = mount.pool().path();
  const auto expect_refusal = [&](const std::string& size, const std::string& text) {
    const std::string before = read_file(pool);
    EXPECT_THAT(grow({"--size", size, pool}), FailsWith(1, text));
    EXPECT_TRUE(read_file(pool) == before) << size;
  };
  const auto expect_bad_sizes_refused = [&] {
    expect_refusal("14M", "cannot shrink");
    expect_refusal("65T", "at most 64 TiB");
    expect_refusal("60T", "not enough space");
  };
  expect_bad_sizes_refused();
  expect_refusal("34M", "this mount can grow to 32 MiB");
  mount.remount("ro");
  expect_refusal("34M", "read-only");
  mount.unmount();
  expect_bad_sizes_refused();
  EXPECT_THAT(grow({"--size", "much", pool}), FailsWith(2, "--size"));
  EXPECT_THAT(grow({mount.path()}), FailsWith(1, "not a pmfuse mount"));
  write_file(pool, std::string(4 << 20, 'x'));
  expect_refusal("34M", "not a pmfuse pool");
}

TEST_F(Grow, APathMeansTheFileThatItLeadsToNow) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  const std::string& pool = mount.pool().path();
  const TestDirectory beside("/dev/shm");
  std::filesystem::create_symlink(pool, beside / "link");
  EXPECT_THAT(grow({"--size", "18M", beside / "link"}), Succeeds());
  EXPECT_EQ(mebibytes_of(mount), 18U);

  std::filesystem::rename(pool, beside / "moved");
  ASSERT_THAT(run({built_program("mkfs.pmfuse"), "--size", "4M", pool}), Succeeds());
  EXPECT_THAT(grow({"--size", "32M", pool}), Prints("Grew the pool from 4 MiB to 32 MiB\n"));
  EXPECT_THAT(grow({"--size", "20M", mount.path()}), Succeeds());
  EXPECT_THAT(grow({"--size", "22M", beside / "moved"}),
              Prints("Grew the pool from 20 MiB to 22 MiB\n"));
  EXPECT_THAT(run({built_program("fsck.pmfuse"), beside / "moved"}).output,
              HasSubstr("mounted on " + mount.path()));
  EXPECT_EQ(stat_of(beside / "moved").st_size, 22 << 20);
  EXPECT_EQ(stat_of(pool).st_size, 32 << 20);
}

TEST_F(Grow, OnlyRootAndTheOwnerOfTheMountMay) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as other users");
  const MountedPool mount("", 16 << 20, TestPool::kFile);
  EXPECT_THAT(run({built_program("pmfusectl"), "grow", "--size", "32M", mount.path()},
                  [] { become_user(kAlice); }),
              FailsWith(1, "only root"));
  EXPECT_EQ(stat_of(mount.pool().path()).st_size, 16 << 20);
}

TEST_F(Grow, ADeviceMustBeEnlargedWhileItIsNotInUse) {
  const MountedPool mount("", 16 << 20);
  if (!mount.pool().is_device()) GTEST_SKIP() << "this needs PMFUSE_TEST_DEVICE";
  EXPECT_THAT(grow({mount.path()}), FailsWith(0, "cannot be enlarged while it is in use"));
  EXPECT_THAT(grow({"--size", "60T", mount.path()}), FailsWith(1, "Unmount it"));
}

TEST_F(Grow, AKillAtAnyMomentLeavesTheOldSizeOrTheNew) {
  const char* const wanted = std::getenv("PMFUSE_KILL_ROUNDS");
  const int rounds = wanted != nullptr ? std::stoi(wanted) : 12;
  MountedPool mount("flush=msync", 16 << 20, TestPool::kFile);
  const std::string data = noise(2, 100'000);
  write_file(mount / "kept", data);
  mount.remount();
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    const bool is_mounted = round % 2 == 0;
    const std::uint64_t before = mebibytes_of(mount);
    const auto bytes = static_cast<off_t>((before + 2) << 20);
    std::filesystem::resize_file(mount.pool().path(), before << 20);
    if (!is_mounted) mount.unmount();
    Child command({built_program("pmfusectl"), "grow", "--size", std::to_string(bytes),
                   is_mounted ? mount.path() : mount.pool().path()});
    // The pool changes within a moment of its file, so the time is counted from there.
    while (stat_of(mount.pool().path()).st_size != bytes && !command.has_exited())
      std::this_thread::yield();
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(random() % 200);
    while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
    if (is_mounted) {
      mount.kill(SIGKILL);
    } else if (!command.has_exited()) {
      command.signal(SIGKILL);
    }
    const bool has_succeeded = command.wait().status == 0;

    ASSERT_THAT(mount.fsck(), Succeeds());
    mount.mount();
    const std::uint64_t after = mebibytes_of(mount);
    ASSERT_TRUE(after == before + 2 || (after == before && !has_succeeded)) << after;
    ASSERT_TRUE(read_file(mount / "kept") == data);
  }
}

}  // namespace
}  // namespace pmfuse
