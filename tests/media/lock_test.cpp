// Who is refused, and who waits. No test times anything: where a refusal must be prompt, the wait
// on offer is longer than the test is allowed to run.

#include <filesystem>
#include <future>
#include <thread>

#include <fmt/format.h>

#include "media/device/device_lock.h"
#include "media/device/mapped_medium.h"
#include "media/device/pool_lock.h"
#include "media/scratch.h"
#include "support/test_pool.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

constexpr OpenOptions kPatient{.lock_wait = 1h};

class PoolLock : public testing::Test {
 protected:
  // In a Holder: takes the pool, and keeps it.
  bool hold(PoolUse use) {
    auto medium = MappedMedium::open(pool_.path(), {});
    if (medium) (held_ = *std::move(medium))->announce(use);
    return held_ != nullptr;
  }

  // In a Holder: a mount like the daemon's, which nobody serves or uses.
  bool mount(const std::string& source) const {
    if (!enter_private_mounts()) return false;
    const std::string options =
        fmt::format("fd={},rootmode=40000,user_id=0,group_id=0", ::open("/dev/fuse", O_RDWR));
    return ::mount(source.c_str(), mount_point_.c_str(), "fuse.pmfuse", 0, options.c_str()) == 0;
  }

  void expect_waits_for(const Holder& holder) const {
    auto opened =
        std::async(std::launch::async, [&] { return MappedMedium::open(pool_.path(), kPatient); });
    EXPECT_EQ(opened.wait_for(600ms), std::future_status::timeout);
    holder.kill();
    EXPECT_NE(must(opened.get()), nullptr);
  }

  void SetUp() override { std::filesystem::create_directory(mount_point_); }

  TestPool pool_{4 * kMib};
  TestDirectory scratch_{"/dev/shm"};
  const std::string mount_point_ = scratch_ / "mount point";
  std::unique_ptr<MappedMedium> held_;
};

TEST_F(PoolLock, NamesAToolThatHoldsThePool) {
  const Holder tool(
      [&] { return ::prctl(PR_SET_NAME, "fsck.pmfuse") == 0 && hold(PoolUse::kTool); });
  ASSERT_TRUE(tool.is_ready());
  EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), kPatient), EBUSY,
                         fmt::format("in use by fsck.pmfuse (pid {})", tool.pid())));
}

TEST_F(PoolLock, ReadersShareButExcludeAWriter) {
  const OpenOptions reading{.read_only = true, .lock_wait = 1h};
  {
    const auto first = must(MappedMedium::open(pool_.path(), reading));
    const auto second = must(MappedMedium::open(pool_.path(), reading));
    EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), kPatient), EBUSY, "in use"));
  }
  const auto writer = must(MappedMedium::open(pool_.path(), {}));
  EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), reading), EBUSY, "in use"));
}

TEST_F(PoolLock, RefusesAHolderThatLeftNoCard) {
  const Descriptor other(::open(pool_.path().c_str(), O_RDONLY | O_CLOEXEC));
  ASSERT_EQ(::flock(other.get(), LOCK_EX), 0);
  EXPECT_TRUE(
      is_refused(MappedMedium::open(pool_.path(), kPatient), EBUSY, "in use by another process"));
}

TEST_F(PoolLock, SurvivesAForkAndNamesTheChild) {
  auto medium = must(MappedMedium::open(pool_.path(), {}));
  const Holder heir([&] {
    medium->announce(PoolUse::kTool);
    return true;
  });
  medium.reset();
  EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), kPatient), EBUSY,
                         fmt::format("(pid {})", heir.pid())));
}

TEST_F(PoolLock, RefusesAPoolThatIsMountedElsewhereUnderAnotherName) {
  const std::string alias = scratch_ / "an alias";
  std::filesystem::create_symlink(pool_.path(), alias);
  const Holder daemon([&] { return hold(PoolUse::kServing) && mount(alias); });
  SKIP_UNLESS_MOUNTED(daemon);
  EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), kPatient), EBUSY,
                         fmt::format("(pid {}) has it mounted on {} in another mount namespace",
                                     daemon.pid(), mount_point_)));
}

TEST_F(PoolLock, WaitsForADaemonThatDoesNotYetKnowOfItsUnmount) {
  const Holder daemon([&] {
    return hold(PoolUse::kServing) && mount(pool_.path()) &&
           ::umount2(mount_point_.c_str(), 0) == 0;
  });
  SKIP_UNLESS_MOUNTED(daemon);
  expect_waits_for(daemon);
}

TEST_F(PoolLock, WaitsForADaemonThatIsClosingThoughStillMounted) {
  const Holder daemon([&] { return hold(PoolUse::kClosing) && mount(pool_.path()); });
  SKIP_UNLESS_MOUNTED(daemon);
  expect_waits_for(daemon);
}

// The waiter must have seen the card, and on a busy machine it may start too late for that.
TEST_F(PoolLock, WaitsForADaemonThatHasLostItsCardOnTheWayOut) {
  bool has_waited = false;
  for (auto head_start = 100ms; !has_waited && head_start < 2s; head_start *= 2) {
    const Descriptor daemon(::open(pool_.path().c_str(), O_RDONLY | O_CLOEXEC));
    ASSERT_EQ(::flock(daemon.get(), LOCK_EX), 0);
    announce_use(daemon.get(), PoolUse::kClosing);
    auto opened =
        std::async(std::launch::async, [&] { return MappedMedium::open(pool_.path(), kPatient); });
    std::this_thread::sleep_for(head_start);
    struct flock all = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
    EXPECT_EQ(::fcntl(daemon.get(), F_OFD_SETLK, &all), 0);
    opened.wait_for(600ms);
    ::flock(daemon.get(), LOCK_UN);
    has_waited = opened.get().has_value();
  }
  EXPECT_TRUE(has_waited);
}

TEST_F(PoolLock, GivesUpOnADaemonThatNeverFinishes) {
  const Holder daemon([&] { return hold(PoolUse::kClosing); });
  ASSERT_TRUE(daemon.is_ready());
  EXPECT_TRUE(is_refused(MappedMedium::open(pool_.path(), {.lock_wait = 300ms}), EBUSY,
                         "has not finished unmounting"));
}

TEST_F(PoolLock, OpensStraightAfterAKill) {
  const Holder tool([&] { return hold(PoolUse::kTool); });
  ASSERT_TRUE(tool.is_ready());
  tool.kill();
  EXPECT_NE(must(MappedMedium::open(pool_.path(), kPatient)), nullptr);
}

// Two read-only mappings of one file stand for two nodes of a device: the pool's lock lets both in.
TEST(DeviceLocking, KeepsOutWhoeverMapsTheSameMemory) {
  const TestPool pool(4 * kMib, TestPool::kFile);
  const auto first = must(MappedMedium::open(pool.path(), {.read_only = true}));
  const auto second = must(MappedMedium::open(pool.path(), {.read_only = true}));
  {
    DeviceLock writer(*first);
    ASSERT_TRUE(writer.acquire("first", /*shared=*/false));
    for (const bool shared : {false, true}) {
      const Outcome<> refused = DeviceLock(*second).acquire("second", shared);
      ASSERT_FALSE(refused);
      EXPECT_EQ(refused.error().error, EBUSY);
    }
  }
  EXPECT_TRUE(DeviceLock(*second).acquire("second", /*shared=*/false));
}

}  // namespace
}  // namespace pmfuse
